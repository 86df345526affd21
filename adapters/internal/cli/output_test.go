package cli_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestUsersTextStaysText(t *testing.T) {
	t.Parallel()
	const text, escaped = "é\x1b[2J\u009b\u202e\r\nforged\tcell", `é\x1b[2J\u009b\u202e\r\nforged\tcell`
	n := newNode(t)
	n.Host.IP(t, "link add name odd\x1b\xff type veth peer name peer0")
	netns := filepath.Join(t.TempDir(), text)
	if err := os.Symlink(n.pod.Path, netns); err != nil {
		t.Fatal(err)
	}
	lender, err := netnsmove.New(netnsmove.Options{StateDir: n.stateDir, Host: nic.Options{Netns: n.Host.Path, SysfsRoot: n.sysfs}})
	if err != nil {
		t.Fatal(err)
	}
	_, err = lender.Lend(t.Context(), netnsmove.Request{
		Device: nic.Selector{Name: "nic0"}, Netns: netns, Owner: netnsmove.Owner{ID: "pod"},
		Labels: netnsmove.Labels{Manager: text, Network: text, PodNamespace: "ml", PodName: text},
	})
	if err != nil {
		t.Fatal(err)
	}

	isRaw := func(r rune) bool { return r != '\n' && r != '\t' && !unicode.IsGraphic(r) }
	expect := func(want, line string, more ...string) {
		t.Helper()
		data, _ := n.command(line, more...).CombinedOutput()
		out := string(data)
		if !utf8.ValidString(out) || strings.ContainsFunc(out, isRaw) || strings.Contains(out, "\nforged") || !strings.Contains(out, want) {
			t.Errorf("niclend %s: want %s and nothing raw in %q", line, want, out)
		}
	}
	expect(escaped, "status")
	expect(escaped, "list")
	expect(`odd\x1b\xff`, "list")
	expect(escaped, "show nic0")
	expect(escaped, "__complete show", "")
	expect(escaped, "doctor --dra-config", text)
	expect(`é\x1b[2J`, "lend nic0 --netns POD --config", text)
	expect(`é\x1b[2J`, "run --nic nic0", "/"+text)
	expect(`\u009b`, "status -o json")
	var loans []netnsmove.Loan
	if n.json("status", 0, &loans); len(loans) != 1 || loans[0].Labels.PodName != text {
		t.Errorf("JSON has changed a value: %+v", loans)
	}
}
