package main

import (
	"strings"
	"testing"

	"github.com/niclend/niclend/internal/testutil/sysfsfixture"
	"github.com/niclend/niclend/lendtest"
	"github.com/niclend/niclend/nic"
)

func TestMain(m *testing.M) { lendtest.Main(m) }

func TestNearest(t *testing.T) {
	node, fs := lendtest.NewNode(t), sysfsfixture.New(t)
	node.AddNIC("rail0", "", "")
	node.AddNIC("rail1", "", "")
	sw := fs.RootComplex("0000:40", 0).Bridge("0000:40:01.0").Bridge("0000:41:00.0")
	sw.Bridge("0000:42:00.0").GPU("0000:43:00.0")
	sw.Bridge("0000:42:01.0").NIC("0000:44:00.0", sysfsfixture.Pollara).Link("rail1")
	far := fs.RootComplex("0000:80", 1)
	far.Bridge("0000:80:01.0").NIC("0000:81:00.0", sysfsfixture.Pollara).Link("rail0")
	sw = far.Bridge("0000:80:02.0").Bridge("0000:82:00.0")
	sw.Bridge("0000:83:00.0").GPU("0000:84:00.0")
	sw.Bridge("0000:83:01.0").NIC("0000:85:00.0", sysfsfixture.Pollara).Link("mgmt0") // nearer, but the node's uplink

	var out strings.Builder
	err := run(t.Context(), nic.Options{Netns: node.Host.Path, SysfsRoot: fs.Root}, &out)
	want := "GPU 0000:43:00.0: rail1 (0000:44:00.0), " + nic.SameSwitch.String() + "\n" +
		"GPU 0000:84:00.0: rail0 (0000:81:00.0), " + nic.SameRoot.String() + "\n"
	if err != nil || out.String() != want {
		t.Errorf("got %v and\n%swant\n%s", err, &out, want)
	}
}
