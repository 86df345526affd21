package deviceplugin_test

import (
	"os"
	"testing"

	"github.com/niclend/niclend/lendtest"
)

func TestFailedDeviceInfoIsWrittenLater(t *testing.T) {
	n := newNode(t, "selectors: {names: rail*}")
	n.addRails()
	first, second := n.opts.DeviceInfoDir+"/amd.com-nic-0000:41:00.0-device.json", n.opts.DeviceInfoDir+"/amd.com-nic-0000:81:00.0-device.json"
	awaitFile := func(path string) {
		t.Helper()
		lendtest.Eventually(t, func() error {
			_, err := os.ReadFile(path)
			return err
		})
	}
	must(t, os.Mkdir(first, 0o700))
	n.start(t)
	awaitFile(second) // The first has been tried by now.
	must(t, os.Remove(first))
	awaitFile(first)
}
