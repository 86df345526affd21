package cni

import (
	"encoding/json"
	"io"
	"os"
	"reflect"
	"testing"

	"github.com/niclend/niclend/adapters/internal/ipam"
	"github.com/niclend/niclend/netnsmove"
)

func seed(f *testing.F, paths ...string) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
}

func FuzzConfiguration(f *testing.F) {
	seed(f, "../../examples/cni/rail.json", "../../examples/cni/shared.json")
	f.Add([]byte(`{"name":"n","type":"amd-host-device","deviceID":"1:0.0","args":{"cni":{"ips":["::1/64"]}},"cni.dev/attachments":null}`))
	f.Add([]byte(`{"name":"n","vlan":7,"vlanQoS":1,"vlanProto":"802.1AD","trust":"on","max_tx_rate":5,"mac":"02-00-00-00-00-01"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		conf, err := parseConf(data)
		if err != nil {
			if code := codeOf(err); code != 2 && code != 6 && code != 7 {
				t.Errorf("code %d for %v", code, err)
			}
			conf.salvage(data)
			return
		}
		_, _ = conf.validOwners()
		var vf netnsmove.VF
		if mergeSRIOVKeys(&vf, data) == nil && (netnsmove.Config{VF: &vf}).Validate() != nil {
			t.Errorf("accepted the VF settings %+v", vf)
		}
		if request, err := newRequest(&conf, environ{"CNI_IFNAME=net1"}); err == nil && request.Device.Validate() != nil {
			t.Errorf("accepted the selector %v", request.Device)
		}
	})
}

// Whatever a pod sends, only its addresses and MAC change.
func FuzzPodInput(f *testing.F) {
	f.Add(`{"deviceID":"nic1","mac":"02:00:00:00:00:01"}`, `{"cni":{"vf":{"trust":true}}}`, "IP=192.0.2.1/24;DEVICE=nic1")
	f.Add(`{"ips":["192.0.2.1/24"],"niclend":{"allowProtected":true}}`, `{"cni":{"ips":[]}}`, ";=;K8S_POD_NAME=x")
	f.Fuzz(func(t *testing.T, runtimeConfig, args, cniArgs string) {
		data, err := json.Marshal(map[string]any{
			"name": "n", "type": typeAMD, "deviceID": "nic0", "runtimeConfig": json.RawMessage(runtimeConfig), "args": json.RawMessage(args),
		})
		if err != nil {
			return
		}
		conf, err := parseConf(data)
		if err != nil {
			return
		}
		r, err := newRequest(&conf, environ{"CNI_IFNAME=net1", "CNI_ARGS=K8S_POD_NAME=p;" + cniArgs})
		r.Config.Addresses, r.Config.MAC, r.Config.Carry = nil, "", ""
		want := netnsmove.Config{Name: "net1", SourceRouting: netnsmove.SourceRoutingNever}
		if err == nil && (r.Device.String() != "name=nic0" || r.AllowProtected || r.Child != nil || r.Labels.PodName != "p" || !reflect.DeepEqual(r.Config, want)) {
			t.Errorf("the pod got %+v", r)
		}
	})
}

func FuzzResult(f *testing.F) {
	f.Add([]byte(`{"ips":[{"address":"192.0.2.2/24","gateway":"192.0.2.1"}],"routes":[{"dst":"::/0","table":7}],"interfaces":[{}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		result, err := ipam.ParseResult(data)
		if err != nil {
			return
		}
		for _, version := range versions() {
			if err := printResult(io.Discard, result, version); err != nil {
				t.Errorf("as %s: %v", version, err)
			}
		}
	})
}

func FuzzAMDFile(f *testing.F) {
	seed(f, "testdata/ip-interface-mappings.json")
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := parseAMD(data)
		for _, entry := range entries {
			if len(entry.hostName) > 15 || entry.hostName == "" {
				t.Errorf("accepted %+v", entry)
			}
		}
	})
}
