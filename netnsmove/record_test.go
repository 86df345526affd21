package netnsmove_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
)

var saveRecord = flag.String("save-record", "", "write the record that TestReleasedRecords makes to this file")

// The host that the records in testdata/records were taken from. Do not change it.
const recordedHost = `link set nic0 down; link set nic0 address 02:00:00:00:00:10 mtu 9000 alias rail; link set nic0 up
	link property add dev nic0 altname enp1s0; sysctl ipv4/conf/nic0/arp_announce=2; ethtool nic0 gso off
	addr add 192.0.2.11/24 dev nic0 label nic0:web; addr add 2001:db8::10/64 dev nic0 metric 7 preferred_lft 0
	route add 198.18.0.0/24 via 192.0.2.1 src 192.0.2.10 mtu 1400 initcwnd 20 table 1001; rule add from 192.0.2.10 table 1001 pref 100
	route add 198.18.1.0/24 nexthop via 192.0.2.1 weight 2 nexthop via 203.0.113.1
	nexthop add id 7 via 192.0.2.1 dev nic0; nexthop add id 8 group 7; route add 198.18.2.0/24 nhid 8
	neigh add 192.0.2.77 lladdr 02:00:00:00:00:77 dev nic0 nud permanent; maddr add 01:00:5e:01:02:03 dev nic0
	qdisc add dev nic0 root handle 1: pfifo limit 9`

// object is JSON of any version, so that this test does not share the product's types.
type object = map[string]any

func readObject(t *testing.T, path string) (o object) {
	data, err := os.ReadFile(path)
	must(t, err)
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	must(t, d.Decode(&o))
	return o
}

// A node is upgraded with a NIC on loan: the checked-in record takes the place of
// a fresh one, with only what belongs to this boot and kernel copied over.
func TestReleasedRecords(t *testing.T) {
	files, _ := filepath.Glob("testdata/records/*.json")
	if *saveRecord != "" {
		files = []string{*saveRecord}
	}
	if len(files) == 0 {
		t.Fatal("no records")
	}
	for _, file := range files {
		n := newNode(t)
		n.configure(recordedHost)
		restored := n.remember()
		req := n.request("nic0")
		req.Labels = netnsmove.Labels{Manager: "cni", Network: "rail", PodNamespace: "default", PodName: "trainer"}
		loan, path := n.lend(req), n.recordPath("nic0")
		if *saveRecord != "" {
			data, _ := os.ReadFile(path)
			var indented bytes.Buffer
			must(t, json.Indent(&indented, data, "", "\t"))
			must(t, os.WriteFile(file, indented.Bytes(), 0o644))
		}
		old, fresh := readObject(t, file), readObject(t, path)
		old["bootID"] = fresh["bootID"]
		for _, key := range []string{"netns", "netnsID", "hostNetnsID", "link"} {
			old["detail"].(object)[key] = fresh["detail"].(object)[key]
		}
		// Kernels differ in the settings they have, and in their defaults.
		oldState, freshState := old["state"].(object), fresh["state"].(object)
		for _, pair := range [][2]object{
			{oldState["sysctls"].(object), freshState["sysctls"].(object)},
			{oldState["ethtool"].(object)["features"].(object), freshState["ethtool"].(object)["features"].(object)},
		} {
			for key := range pair[0] {
				if key != "ipv4.conf.arp_announce" && key != "tx-generic-segmentation" {
					if pair[0][key] = pair[1][key]; pair[1][key] == nil {
						delete(pair[0], key)
					}
				}
			}
		}
		data, err := json.Marshal(old)
		must(t, err)
		must(t, os.WriteFile(path, data, 0o600))

		opened := n.loans()[0]
		if opened.Phase != netnsmove.PhaseLent || opened.Labels != req.Labels || !cmp.Equal(opened.Interface.Routes, loan.Interface.Routes) {
			t.Errorf("%s opens as %+v", file, opened)
		}
		must(t, n.Check(t.Context(), req.Owner))
		n.pod.IP(t, "link set net1 mtu 1300 address 02:00:00:00:00:99; ethtool net1 gso on")
		n.giveBack(req.Owner)
		restored()
	}
}

func TestUnreadableRecordAffectsOneNIC(t *testing.T) {
	for want, spoil := range map[error]func([]byte) []byte{
		ipstate.ErrDamaged:     func(b []byte) []byte { return b[:len(b)/2] },
		ipstate.ErrNewerFormat: func(b []byte) []byte { return bytes.Replace(b, []byte(`"version":1`), []byte(`"version":99`), 1) },
	} {
		n := newNode(t)
		n.NIC("nic1", "198.51.100.10/24", "")
		restored := n.remember()
		loan, path := n.lend(n.request("nic0")), n.recordPath("nic0")
		good, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(path, spoil(good), 0o600))

		n.giveBack(n.lend(n.request("nic1")).Owner)
		expectError(t, n.Return(t.Context(), loan.Owner), want, path)
		_, err = n.Lend(t.Context(), n.request("nic0"))
		expectError(t, err, want)
		_, err = n.Reconcile(t.Context(), nil)
		expectError(t, err, want)
		if left := n.loans(); len(left) != 1 || left[0].Phase != netnsmove.PhaseDamaged || left[0].Owner != loan.Owner {
			t.Errorf("loans: %+v", left)
		}
		if now, _ := os.ReadFile(path); !bytes.Equal(now, spoil(good)) || !n.pod.HasLink(t, "net1") {
			t.Error("the record or its NIC was touched")
		}
		must(t, n.Forget(t.Context(), "nic0"))
		expectError(t, n.Forget(t.Context(), "nic0"), netnsmove.ErrNoLoan)

		must(t, os.WriteFile(path, good, 0o600))
		n.giveBack(loan.Owner)
		restored()
	}
}

func TestEarlierBootIsNotReplayed(t *testing.T) {
	n := newNode(t)
	loan, path := n.lend(n.request("nic0")), n.recordPath("nic0")
	data, err := os.ReadFile(path)
	must(t, err)
	n.giveBack(loan.Owner)
	n.Host.IP(t, "addr flush dev nic0; addr add 198.51.100.10/24 dev nic0")
	restored := n.remember()
	must(t, os.WriteFile(path, bytes.Replace(data, []byte(`"bootID":"`), []byte(`"bootID":"x`), 1), 0o600))
	n.giveBack(loan.Owner)
	_, err = n.Reconcile(t.Context(), nil)
	must(t, err)
	restored()
	if _, err := os.Stat(path); err == nil {
		t.Error("the old record is still there")
	}
}

// A container that is not privileged has /proc/sys read-only.
func TestReadOnlySysctls(t *testing.T) {
	n := newNode(t)
	n.Host.IP(t, "sysctl ipv4/conf/nic0/arp_announce=2")
	restored := n.remember()
	must(t, unix.Mount("/proc/sys", "/proc/sys", "", unix.MS_BIND, ""))
	t.Cleanup(func() { must(t, unix.Unmount("/proc/sys", unix.MNT_DETACH)) })
	must(t, unix.Mount("", "/proc/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""))
	n.giveBack(n.lend(n.request("nic0")).Owner)
	restored()
}

func TestDiskTakesNoWrites(t *testing.T) {
	n := newNode(t)
	dir := n.opts.StateDir
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	remount := func(flags uintptr) { must(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")) }
	restored := n.remember()
	remount(unix.MS_RDONLY)
	_, err := n.Lend(t.Context(), n.request("nic0"))
	expectError(t, err, unix.EROFS)
	expectError(t, n.Ready(t.Context()), unix.EROFS)
	restored()

	remount(0)
	loan := n.lend(n.request("nic0"))
	remount(unix.MS_RDONLY)
	expectError(t, n.Return(t.Context(), loan.Owner), unix.EROFS)
	if addrs := n.Host.Addrs(t, "nic0"); strings.Join(addrs, " ") != "192.0.2.10/24" {
		t.Errorf("the NIC did not come back all the same: %v", addrs)
	}
	remount(0)
	n.giveBack(loan.Owner)
	restored()
}
