package cnitest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// BenchmarkSideBySide times ADD and DEL of niclend-cni and of upstream host-device,
// and two bare moves. They take turns, so that drift hits them alike.
func BenchmarkSideBySide(b *testing.B) {
	for _, routes := range []int{0, 100_000} {
		b.Run(fmt.Sprint(routes, " other routes"), func(b *testing.B) {
			n := newNode(b, "", "")
			n.ManyRoutes(routes)
			plugin := func(path string) func() {
				return func() {
					for _, verb := range []string{"ADD", "DEL"} {
						cmd := exec.Command(path)
						cmd.Env = []string{"CNI_COMMAND=" + verb, "CNI_CONTAINERID=pod", "CNI_IFNAME=net1", "CNI_NETNS=" + n.pod.Path, "CNI_PATH=/"}
						cmd.Stdin = strings.NewReader(`{"cniVersion":"1.1.0","name":"rail","type":"niclend-cni","device":"nic0","useInterfaceNetwork":true}`)
						check(b, cmd.Run())
					}
				}
			}
			move := func(from, to *netlab.NS) {
				target, err := os.Open(to.Path)
				check(b, err)
				defer target.Close()
				link := &netlink.Device{LinkAttrs: *from.Link(b, "nic0")}
				check(b, from.Do(func() error { return netlink.LinkSetNsFd(link, int(target.Fd())) }))
			}
			contestants := []struct {
				unit  string
				run   func()
				times []time.Duration
			}{
				{unit: "ms/floor", run: func() { move(n.Host, n.pod); move(n.pod, n.Host) }},
				{unit: "ms/niclend", run: plugin(netlab.Build(b, "github.com/niclend/niclend/adapters/cmd/niclend-cni"))},
				{unit: "ms/host-device", run: plugin(os.Getenv(upstreamEnv) + "/host-device")},
			}
			for b.Loop() {
				for i := range contestants {
					c := &contestants[i]
					n.Host.IP(b, "link set nic0 up; addr replace 192.0.2.10/24 dev nic0; route replace 198.51.100.0/24 via 192.0.2.1")
					time.Sleep(50*time.Millisecond + rand.N(10*time.Millisecond)) // for deferred kernel work, and off the tick
					start := time.Now()
					c.run()
					c.times = append(c.times, time.Since(start))
				}
			}
			b.ReportMetric(0, "ns/op")
			for _, c := range contestants {
				slices.Sort(c.times)
				b.ReportMetric(c.times[len(c.times)/2].Seconds()*1000, c.unit)
			}
		})
	}
}
