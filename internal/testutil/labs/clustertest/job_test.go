package clustertest

import (
	"os"
	"strings"
	"testing"
)

// The command is a script, so it needs the node's shell and libraries, which the image lacks.
func TestPrepareCommandRunsOnTheNode(t *testing.T) {
	const program, log = "/opt/niclend/prepare", "/run/prepared"
	draCheck(t, os.WriteFile(program, []byte("#!/bin/bash\necho \"$1 $NICLEND_RESOURCE $(ip -o link show $1 | wc -l)\" >>"+log+"\n"), 0o755))
	forBothAdapters(t, func(t *testing.T, o offering, _ []dpRail) {
		t.Cleanup(func() { draCheck(t, os.Remove(log)) })
		pod := o.runPod(t, "prepared")
		id := strings.TrimSpace(pod.Exec(t, "echo $PCIDEVICE_AMD_COM_NIC"))
		if got, err := os.ReadFile(log); string(got) != id+" amd.com/nic 1\n" {
			t.Errorf("the pod has %q, and the command saw %q, %v", id, got, err)
		}
		if o.adapter == "dra" {
			pod.Exec(t, `grep -r '"interfaceName": "net1"' /var/run/kubernetes.io/dra-device-attributes`)
		}
	}, "--set=dra.prepareCommand="+program+",devicePlugin.prepareCommand="+program)
}
