package cli_test

import (
	"strings"
	"testing"
)

func TestCordon(t *testing.T) {
	n := newNode(t)
	n.run("cordon nic0 --reason=cable\x1b[2J", 0, "Cordoned nic0")
	const shown = `cordoned since 20\S+: cable\S*\[2J`
	for _, command := range []string{"list", "status", "show nic0"} {
		if out := n.run(command, 0, shown); strings.Contains(out, "\x1b") {
			t.Errorf("%s passes an escape to the terminal: %q", command, out)
		}
	}
	n.run("lend nic0 --netns POD", 4, "cordoned")
	n.run("uncordon nic0", 0, "Uncordoned nic0")
	n.run("uncordon nic0", 0, "was not cordoned")
	n.run("lend nic0 --netns POD", 0)
	n.run("cordon nic0", 0)
	n.run("list", 0, "lent: .*; cordoned since")
}

func TestDeadNICIsShown(t *testing.T) {
	n := newNode(t)
	n.run("lend nic0 --netns POD", 0)
	n.Switch.IP(t, "link set sw-nic0 down")
	for _, command := range []string{"list", "status"} {
		n.run(command, 0, `unhealthy since 20\S+: it has no carrier`)
	}
	out, _ := n.command("doctor").CombinedOutput()
	if !strings.Contains(string(out), "nic0 is unhealthy since") {
		t.Errorf("doctor says:\n%s", out)
	}
}
