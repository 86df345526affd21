package clustertest

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/netlab"
)

// draReportMemory reports the driver's resident set: now, at its peak, and the part that is not the program's file.
func draReportMemory(b *testing.B, driver *draDaemon) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", driver.daemon.PID(b)))
	draCheck(b, err)
	for field, unit := range map[string]string{"VmRSS": "MB-resident", "VmHWM": "MB-peak", "RssAnon": "MB-anonymous"} {
		kB, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
		draCheck(b, err)
		b.ReportMetric(kB*1024/1e6, unit)
	}
}

// One operation is the life of a pod with eight NICs.
func BenchmarkDRAMemory(b *testing.B) {
	draRails(b, 1500, 1500, 1500, 1500, 1500, 1500, 1500, 1500)
	driver := startDRA(b, draExamplePools)
	lab.Apply(b, "examples/dra/eight-rails.yaml")
	pod := lab.Pod("eight-rails")
	pod.WaitRunning(b)
	for b.Loop() {
		pod.Delete(b)
		pod = lab.RunPod(b, draPod("again", "eight-rails"))
	}
	draReportMemory(b, driver)
}

// One operation is from the start of the driver until the API server has 1,000 NICs.
func BenchmarkDRAPublish(b *testing.B) {
	const n = 1000
	host, far := netlab.Current(b), netlab.NewNS(b)
	var script strings.Builder
	for i := range n {
		fmt.Fprintf(&script, "link add far%d type veth peer name many%[1]d netns %s\n", i, host.Path)
	}
	far.IP(b, script.String())
	pools := draPools(b, `resourceList: [{resourceName: many, selectors: {names: ["many*"]}}]`)
	driver := startDRA(b, pools)
	for b.Loop() {
		b.StopTimer()
		driver.kill(b)
		lab.Run(b, "kubectl", "delete", "resourceslices", "--field-selector", "spec.driver=niclend.dev")
		b.StartTimer()
		driver.start(b)
		draWaitSlices(b, n)
	}
	all, devices := draWaitSlices(b, n)
	for i := range n {
		name := fmt.Sprint("many", i)
		if got, want := devices[name].Attributes["mac"].StringValue, host.Link(b, name).HardwareAddr.String(); got == nil || *got != want {
			b.Fatalf("%s is published as %v, and has the MAC %s", name, devices[name], want)
		}
	}
	b.ReportMetric(float64(len(all)), "slices")
	draReportMemory(b, driver)
}
