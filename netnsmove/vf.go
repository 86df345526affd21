package netnsmove

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// vfSettings are settings of a VF, in the record too. What is unset is not touched.
type vfSettings struct {
	VF
	// QinQ says that the VLAN is 802.1ad. It stands in for VLANProtocol.
	QinQ bool `json:"qinq,omitempty"`
}

func vfLinkStates() []string { return []string{"auto", "enable", "disable"} }

func (c *checker) vf(vf VF) *vfSettings {
	vf.MAC = c.mac("vf.mac", vf.MAC, true)
	if vf.LinkState != "" {
		vf.LinkState = c.choice("vf.linkState", vf.LinkState, vfLinkStates()...)
	}
	if len(vf.MAC) > len("00:00:00:00:00:00") {
		c.fail("vf.mac", vf.MAC, "must have 6 bytes")
	}
	c.number("vf.vlan", value(vf.VLAN), 0, 4094)
	if c.number("vf.qos", value(vf.QoS), 0, 7) != 0 && value(vf.VLAN) == 0 {
		c.fail("vf.qos", fmt.Sprint(*vf.QoS), "needs a vlan")
	}
	most := int(c.number("vf.maxTxRate", value(vf.MaxTxRate), 0, math.MaxInt32))
	if most == 0 {
		most = math.MaxInt32
	}
	c.number("vf.minTxRate", value(vf.MinTxRate), 0, most)
	qinq := c.choice("vf.vlanProtocol", vf.VLANProtocol, "802.1q", "802.1ad") == "802.1ad"
	if qinq && value(vf.VLAN) == 0 {
		c.fail("vf.vlanProtocol", vf.VLANProtocol, "needs a vlan")
	}
	vf.VLANProtocol = ""
	return &vfSettings{VF: vf, QinQ: qinq}
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

var errPFAway = errors.New("its PF has no link on the host")

// vfInfo returns the index of a VF's PF and what the PF says of the VF.
func vfInfo(ctx context.Context, host *netns, d nic.Device) (int, rtnl.Attrs, error) {
	pf, err := host.find(ctx, nic.Selector{PCI: d.VF.PF})
	if errors.Is(err, nic.ErrAmbiguous) && d.VF.PFName != "" {
		pf, err = host.find(ctx, nic.Selector{Name: d.VF.PFName})
	}
	if err != nil {
		return 0, nil, err
	}
	if pf.Index == 0 {
		return 0, nil, fmt.Errorf("%w: %s", errPFAway, pf.ID)
	}
	link, err := host.conn.GetLink(rtnl.LinkHeader(pf.Index, 0, 0).PutU32(unix.IFLA_EXT_MASK, rtnl.FilterVF|rtnl.FilterSkipStats))
	if err != nil {
		return 0, nil, err
	}
	for _, info := range link.Attrs.Get(unix.IFLA_VFINFO_LIST).All {
		if int(rtnl.U32(rtnl.Attrs(info).Get(unix.IFLA_VF_MAC))) == d.VF.Index {
			return pf.Index, info, nil
		}
	}
	return 0, nil, fmt.Errorf("%w: %s has no VF %d", nic.ErrNotFound, pf.Name, d.VF.Index)
}

// decodeVF reads a PF's report. Each attribute starts with the VF's number.
// vishvananda/netlink would take a spoof check that the driver lacks for one that is on.
func decodeVF(info rtnl.Attrs) vfSettings {
	word := func(kind uint16, i int) *int {
		v := info.Get(kind)
		return new(int(int32(rtnl.U32(v[min(4*i, len(v)):]))))
	}
	flag := func(kind uint16) *bool { return new(*word(kind, 1) == 1) } // -1 where the driver lacks it
	s := vfSettings{VF: VF{
		VLAN: word(unix.IFLA_VF_VLAN, 1), QoS: word(unix.IFLA_VF_VLAN, 2),
		SpoofCheck: flag(unix.IFLA_VF_SPOOFCHK), Trust: flag(unix.IFLA_VF_TRUST),
		MinTxRate: word(unix.IFLA_VF_RATE, 1), MaxTxRate: word(unix.IFLA_VF_RATE, 2),
		LinkState: vfLinkStates()[min(max(*word(unix.IFLA_VF_LINK_STATE, 1), 0), 2)],
	}}
	if mac := info.Get(unix.IFLA_VF_MAC); len(mac) >= 10 {
		s.MAC = net.HardwareAddr(mac[4:10]).String()
	}
	if vlan := info.Get(unix.IFLA_VF_VLAN_LIST).Get(unix.IFLA_VF_VLAN_INFO); len(vlan) >= 14 {
		s.QinQ = int(vlan[12])<<8|int(vlan[13]) == unix.ETH_P_8021AD
	}
	return s
}

// readVF returns the present value of all settings, if the loan is to change any.
func readVF(ctx context.Context, host *netns, d nic.Device, change *vfSettings) (*vfSettings, error) {
	if change == nil {
		return nil, nil
	}
	if d.Kind != nic.KindVF || d.VF == nil || d.VF.Index < 0 {
		return nil, &FieldError{Field: "vf", Value: d.ID, Reason: "this NIC is not a virtual function"}
	}
	_, info, err := vfInfo(ctx, host, d)
	if err != nil {
		return nil, fmt.Errorf("VF settings: %w", err)
	}
	return new(decodeVF(info)), nil
}

// setVF changes the settings that differ from want, and returns those that the driver
// refused. The error matches nic.ErrNotFound if the VF is gone.
func setVF(ctx context.Context, host *netns, d nic.Device, want *vfSettings) (refused []ipstate.Item, _ error) {
	if want == nil || d.VF == nil {
		return nil, nil
	}
	index, info, err := vfInfo(ctx, host, d)
	if err != nil {
		return nil, fmt.Errorf("VF settings: %w", err)
	}
	have, pf, vf := decodeVF(info), rtnl.Indexed(index), d.VF.Index
	note := func(key string, err error) {
		if err != nil {
			refused = append(refused, ipstate.Item{Kind: "vf", Key: key, Cause: err.Error()})
		}
	}
	err = host.handle.Do(func() error {
		if mac, err := net.ParseMAC(want.MAC); err == nil && want.MAC != have.MAC {
			note("mac", netlink.LinkSetVfHardwareAddr(pf, vf, mac))
		}
		vlan, qos := value(want.VLAN), value(want.QoS)
		switch {
		case want.VLAN == nil, vlan == *have.VLAN && qos == *have.QoS && want.QinQ == have.QinQ:
		case want.QinQ:
			note("vlan", netlink.LinkSetVfVlanQosProto(pf, vf, vlan, qos, unix.ETH_P_8021AD))
		default:
			note("vlan", netlink.LinkSetVfVlanQos(pf, vf, vlan, qos))
		}
		if differs(want.MinTxRate, have.MinTxRate) || differs(want.MaxTxRate, have.MaxTxRate) {
			least, most := *cmp.Or(want.MinTxRate, have.MinTxRate), *cmp.Or(want.MaxTxRate, have.MaxTxRate)
			note("minTxRate and maxTxRate", netlink.LinkSetVfRate(pf, vf, least, most))
		}
		if differs(want.SpoofCheck, have.SpoofCheck) {
			note("spoofCheck", netlink.LinkSetVfSpoofchk(pf, vf, *want.SpoofCheck))
		}
		if differs(want.Trust, have.Trust) {
			note("trust", netlink.LinkSetVfTrust(pf, vf, *want.Trust))
		}
		if want.LinkState != "" && want.LinkState != have.LinkState {
			note("linkState", netlink.LinkSetVfState(pf, vf, uint32(slices.Index(vfLinkStates(), want.LinkState))))
		}
		return nil
	})
	return refused, err
}

// applyPodPlan sets up the link in the pod. A change through the PF resets a VF, which
// may take no MAC until that is over. The rest is then set up now, as the pod's next
// NIC is planned from it, and the MAC is left to await.
func (l *lending) applyPodPlan(index int, name string) error {
	pod, want := l.claim.pod, &l.podPlan.State.Link
	if mac := want.MAC; l.claim.settings.vf != nil && mac != "" {
		only := []ipstate.Item{{Kind: "link", Key: "MAC " + mac}}
		report, err := pod.state.RestoreItems(name, &ipstate.State{Link: ipstate.Link{Name: name, MAC: mac}}, only)
		if err != nil {
			return err
		}
		if len(report.Left) > 0 && report.Waiting {
			now := time.Now()
			l.lateMAC = &lateMAC{links: pod.conn, index: index, mac: mac, began: now, tried: now, refusal: report.Left[0].Cause}
			want.MAC = ""
			defer func() { want.MAC = mac }()
		}
	}
	return l.podPlan.Apply(pod.state, name)
}

// An Intel VF takes about 2 s to show an address that was set through its PF. It is
// asked again only now and then, since each request can block in the driver.
const (
	macWait  = 5 * time.Second
	macRetry = 500 * time.Millisecond
)

// lateMAC is an address that a VF in a pod has yet to show.
type lateMAC struct {
	links interface {
		LinkByIndex(index int) (rtnl.Link, error)
		SetLink(index int, attrs rtnl.Attrs) error
	}
	index        int
	mac          string
	began, tried time.Time
	refusal      string // the driver's last
}

// await reports whether the VF shows the address. A nil lateMAC has nothing to wait for.
func (m *lateMAC) await(ctx context.Context, now time.Time) (done bool, _ error) {
	if m == nil {
		return true, nil
	}
	link, err := m.links.LinkByIndex(m.index)
	switch {
	case err != nil:
		return false, err
	case link.MAC.String() == m.mac:
		return true, nil
	case now.Sub(m.began) > macWait:
		return false, fmt.Errorf("the VF does not show MAC %s after %s: %s", m.mac, macWait, m.refusal)
	case now.Sub(m.tried) >= macRetry:
		mac, err := net.ParseMAC(m.mac)
		if err != nil {
			return false, err
		}
		m.tried = now
		if err := m.links.SetLink(m.index, rtnl.Attrs{}.Put(unix.IFLA_ADDRESS, mac)); err != nil {
			m.refusal = err.Error()
		}
	}
	return false, ctx.Err()
}

func differs[T comparable](want, have *T) bool { return want != nil && *want != *have }
