package cni

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"path/filepath"
	"strings"

	"github.com/niclend/niclend/internal/jsonconf"
	"github.com/niclend/niclend/internal/statedir"
)

// amdFile is where amd-host-device keeps what it took from each NIC.
const amdFile = "/var/lib/cni/amd-host-device/ip-interface-mappings.json"

// amdEntry is what amd-host-device remembers of one NIC.
type amdEntry struct {
	deviceID  string
	hostName  string
	addresses []netip.Prefix
	up        bool
}

// parseAMD returns the entries that can be read. The old plugin writes its file
// in place and unlocked, so the tail of a longer version may follow the object.
func parseAMD(data []byte) ([]amdEntry, error) {
	raw, err := splitAMD(data)
	var entries []amdEntry
	for id, value := range raw {
		var v struct {
			Name  string   `json:"hostInterfaceName"`
			IPs   []string `json:"hostInterfaceIPs"`
			State string   `json:"state"`
		}
		if json.Unmarshal(value, &v) != nil || !isLinkName(v.Name) {
			continue
		}
		entry := amdEntry{deviceID: id, hostName: v.Name, up: strings.EqualFold(v.State, "UP")}
		for _, text := range v.IPs {
			// The list can hold "" and "<nil>".
			if address, err := netip.ParsePrefix(text); err == nil {
				entry.addresses = append(entry.addresses, address)
			}
		}
		entries = append(entries, entry)
	}
	return entries, err
}

func splitAMD(data []byte) (raw map[string]json.RawMessage, err error) {
	err = json.NewDecoder(bytes.NewReader(data)).Decode(&raw)
	return raw, err
}

// loadAMD reads amd-host-device's file into c.amd. A broken file is tolerated,
// as the alias still names the NIC. So is one that is denied to a rootless runtime,
// which cannot have the NICs that it lists. Any other failure to read is an error.
func (c *call) loadAMD() error {
	data, err := jsonconf.ReadFile(amdFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err == nil:
		c.amd, err = parseAMD(data)
	case !errors.Is(err, fs.ErrPermission):
		return err
	}
	if err != nil {
		c.log.Warn("cannot read amd-host-device's file", "path", amdFile, "error", err)
	}
	return nil
}

// dropAMDEntry rewrites the file without one device. The lock orders this
// plugin's processes; the old plugin takes none.
func dropAMDEntry(deviceID string) error {
	ctx, cancel := context.WithTimeout(context.Background(), statedir.Patience)
	defer cancel()
	release, err := statedir.DirLock(filepath.Dir(amdFile)).Acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	data, err := jsonconf.ReadFile(amdFile)
	if err != nil {
		return err
	}
	raw, err := splitAMD(data)
	if err != nil {
		return err
	}
	delete(raw, deviceID)
	if data, err = json.MarshalIndent(raw, "", "  "); err != nil {
		return err
	}
	return statedir.WriteFile(amdFile, data, 0o644)
}
