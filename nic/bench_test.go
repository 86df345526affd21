package nic_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/nic"
)

// addLinks adds veths that are up, with an address each.
func addLinks(b *testing.B, ns *netlab.NS, count int) {
	var script strings.Builder
	script.WriteString("sysctl ipv6/conf/default/disable_ipv6=1\n")
	for i := 0; i < count; i += 2 {
		fmt.Fprintf(&script, "link add v%d type veth peer name v%d\n", i, i+1)
	}
	for i := range count {
		fmt.Fprintf(&script, "link set v%d up; addr add 198.18.%d.%d/32 dev v%[1]d\n", i, i>>8, i&255)
	}
	ns.IP(b, script.String())
}

func BenchmarkList(b *testing.B) {
	for _, links := range []int{100, 1000, 4000} {
		b.Run(fmt.Sprintf("links=%d", links), func(b *testing.B) {
			host := netlab.NewRig(b).Host
			addLinks(b, host, links)
			for b.Loop() {
				if devices, err := nic.List(b.Context(), nic.Options{Netns: host.Path}); len(devices) < links {
					b.Fatal(len(devices), err)
				}
			}
		})
	}
}

func BenchmarkFind(b *testing.B) {
	for _, size := range []struct{ links, routes int }{{0, 0}, {0, 100000}, {100, 0}} {
		b.Run(fmt.Sprintf("links=%d,routes=%d", size.links, size.routes), func(b *testing.B) {
			n := newNode(b, "nic0")
			addLinks(b, n.Host, size.links)
			addRoutes(b, n, size.routes)
			// Inside the namespace, as a CNI plugin is.
			err := n.Host.Do(func() error {
				for b.Loop() {
					if _, err := nic.Find(b.Context(), nic.Selector{Name: "nic0"}, nic.Options{}); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
