package clustertest

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/niclend/niclend/internal/testutil/labs/cluster"
	"github.com/niclend/niclend/internal/testutil/oracle"
)

func TestExampleDriver(t *testing.T) {
	for i := range 2 {
		lab.AddNIC(t, cluster.NIC{
			Name: fmt.Sprint("rail", i), Addrs: []string{fmt.Sprintf("198.18.%d.2/24", i)}, FarAddrs: []string{fmt.Sprintf("198.18.%d.1/24", i)},
		})
	}
	host := oracle.Remember(t, "/proc/self/ns/net")
	driver := filepath.Join(t.TempDir(), "driver")
	lab.Run(t, "go", "build", "-buildvcs=false", "-tags=grpcnotrace", "-o", driver, "./examples/driver")
	lab.Start(t, driver).WaitLog(t, "Started plugin")
	lab.Apply(t, "examples/driver/pod.yaml")
	pod := lab.Pod("example-driver")
	pod.WaitRunning(t)
	pod.Exec(t, "ping -c1 -W5 -I net1 198.18.0.1 && ping -c1 -W5 -I net2 198.18.1.1")
	pod.Delete(t)
	pod.WaitGone(t)
	host.Expect(t)
}
