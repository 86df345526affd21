package netlab

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestScriptErrorsNameTheCause(t *testing.T) {
	ns := NewNS(t)
	for script, want := range map[string]string{
		"link set lo mtu":               "ends early",
		"link set lo mtu 1400 sideways": `"sideways"`,
		"link set lo alias 'open":       "unclosed quote",
		"addr add 192.0.2.300 dev lo":   "192.0.2.300",
		"route add default dev nic9":    `"nic9"`,
		"ethtool lo warp on":            "warp",
		"frobnicate":                    `"frobnicate"`,
	} {
		if err := ns.TryIP(script); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", script, err, want)
		}
	}
	if mtu := ns.Link(t, "lo").MTU; mtu == 1400 {
		t.Error("half of a bad command was run")
	}
	if err := ns.TryIP("addr add 127.0.0.1/8 dev lo scope host"); !errors.Is(err, unix.EEXIST) {
		t.Errorf("got %v, want EEXIST", err)
	}
}

func FuzzSplit(f *testing.F) {
	f.Add("link set nic0 alias 'rail 0'; link set nic0 up # comment\n")
	f.Fuzz(func(t *testing.T, script string) {
		if !Isolated() {
			t.Fatal("the fuzzing worker is not isolated")
		}
		commands, _ := split(script)
		for _, words := range commands {
			if len(words) == 0 {
				t.Errorf("an empty command in %q", script)
			}
		}
	})
}
