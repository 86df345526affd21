package netlab

import (
	"errors"
	"fmt"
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

// The kernel's worker often wins one race with the next command, but not hundreds.
func TestAnAddressIsASourceAsSoonAsItIsAdded(t *testing.T) {
	host := NewRig(t).Host
	for i := 1; i <= 500; i++ {
		host.IP(t, fmt.Sprintf("addr add 2001:db8::%d/128 dev mgmt0; route add 2001:db8:%[1]d::/48 dev mgmt0 src 2001:db8::%[1]d", i))
	}
}

func TestDuplicateDetectionIsNotAwaited(t *testing.T) {
	host := NewRig(t).Host
	host.IP(t, "sysctl ipv6/conf/mgmt0/accept_dad=1 ipv6/neigh/mgmt0/retrans_time_ms=100000; addr add 2001:db8::10/64 dev mgmt0")
	if err := host.TryIP("route add 2001:db8:1::/48 dev mgmt0 src 2001:db8::10"); !errors.Is(err, unix.EINVAL) {
		t.Errorf("a route from the tentative address: got %v, want EINVAL", err)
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
