package devinfo_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/niclend/niclend/adapters/internal/devinfo"
	"github.com/niclend/niclend/internal/statedir"
)

func TestWriteReplacesAReadOnlyFile(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "dp")
	path := filepath.Join(dir, devinfo.FileName("amd.com/nic", "0000:44:00.0"))
	want := devinfo.PCI{Address: "0000:44:00.0", RDMADevice: "ionic_0"}
	for _, pci := range []devinfo.PCI{{Address: "0000:01:00.0"}, want} {
		if err := devinfo.Write(path, pci); err != nil {
			t.Fatal(err)
		}
	}
	data, err := os.ReadFile(filepath.Join(dir, "amd.com-nic-0000:44:00.0-device.json"))
	if err != nil || string(data) != `{"type":"pci","version":"1.1.0","pci":{"pci-address":"0000:44:00.0","rdma-device":"ionic_0"}}` {
		t.Errorf("file holds %s, %v", data, err)
	}
	if got, err := devinfo.Read(path); got != want || err != nil {
		t.Errorf("Read = %+v, %v", got, err)
	}
	if err := errors.Join(statedir.RemoveFile(path), statedir.RemoveFile(path)); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestReadOtherType(t *testing.T) {
	path := filepath.Join(t.TempDir(), "vdpa.json")
	if err := os.WriteFile(path, []byte(`{"type":"vdpa","version":"1.1.0","vdpa":{}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := devinfo.Read(path); !errors.Is(err, devinfo.ErrOtherType) {
		t.Errorf("Read = %v", err)
	}
}
