package netnsmove

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/rtnl"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/nic"
)

// vfSettings are settings of a VF, in the record too. What is unset is not touched.
type vfSettings struct {
	VF
	// QinQ says that the VLAN is 802.1ad.
	QinQ bool `json:"qinq,omitempty"`
}

func vfLinkStates() []string { return []string{"auto", "enable", "disable"} }

func (c *checker) vf(vf VF) *vfSettings {
	if vf.MAC = c.mac("vf.mac", vf.MAC, true); vf.LinkState != "" {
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
	return &vfSettings{VF: vf}
}

func value[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// vfInfo returns the index of a VF's PF and what the PF says of the VF.
func (c *call) vfInfo(ctx context.Context, d nic.Device) (int, rtnl.Attrs, error) {
	pf, err := nic.Find(ctx, nic.Selector{PCI: d.VF.PF}, c.nicOptions(c.home))
	if errors.Is(err, nic.ErrAmbiguous) && d.VF.PFName != "" {
		pf, err = nic.Find(ctx, nic.Selector{Name: d.VF.PFName}, c.nicOptions(c.home))
	}
	if err != nil {
		return 0, nil, err
	}
	if pf.Index == 0 {
		return 0, nil, fmt.Errorf("its PF %s has no link on the host", pf.ID)
	}
	link, err := c.home.nl.GetLink(rtnl.LinkHeader(pf.Index, 0, 0).PutU32(unix.IFLA_EXT_MASK, rtnl.FilterVF|rtnl.FilterSkipStats))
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
func (c *call) readVF(ctx context.Context, d nic.Device, change *vfSettings) (*vfSettings, error) {
	if change == nil {
		return nil, nil
	}
	if d.Kind != nic.KindVF || d.VF == nil || d.VF.Index < 0 {
		return nil, &FieldError{Field: "vf", Value: d.ID, Reason: "this NIC is not a virtual function"}
	}
	_, info, err := c.vfInfo(ctx, d)
	if err != nil {
		return nil, fmt.Errorf("VF settings: %w", err)
	}
	return new(decodeVF(info)), nil
}

// setVF changes the settings that differ from want. A VF that is gone is no error.
func (c *call) setVF(ctx context.Context, d nic.Device, want *vfSettings) error {
	if want == nil || d.VF == nil {
		return nil
	}
	pf, info, err := c.vfInfo(ctx, d)
	if errors.Is(err, nic.ErrNotFound) {
		return nil
	} else if err != nil {
		return &ipstate.IncompleteError{Missing: []string{"VF settings: " + err.Error()}}
	}
	have, left := decodeVF(info), &ipstate.IncompleteError{}
	set := func(differs bool, field string, kind uint16, payload []byte) {
		if !differs {
			return
		}
		setting := append(rtnl.Words(uint32(d.VF.Index)), payload...)
		if kind == unix.IFLA_VF_VLAN_LIST {
			setting = rtnl.Attrs{}.Put(unix.IFLA_VF_VLAN_INFO, setting)
		}
		list := rtnl.Attrs{}.PutNested(unix.IFLA_VF_INFO, rtnl.Attrs{}.Put(kind, setting))
		if err := c.home.nl.SetLink(pf, rtnl.Attrs{}.PutNested(unix.IFLA_VFINFO_LIST, list)); err != nil {
			left.Missing = append(left.Missing, fmt.Sprintf("vf.%s: %v", field, err))
		}
	}
	number := func(want, have *int) uint32 {
		if want == nil {
			want = have
		}
		return uint32(*want)
	}
	bit := func(on *bool) []byte {
		if value(on) {
			return rtnl.Words(1)
		}
		return rtnl.Words(0)
	}
	mac, _ := net.ParseMAC(want.MAC)
	set(want.MAC != "" && want.MAC != have.MAC, "mac", unix.IFLA_VF_MAC, append(mac, make([]byte, 32-len(mac))...))
	vlan := rtnl.Words(number(want.VLAN, have.VLAN), uint32(value(want.QoS)))
	retag := want.VLAN != nil && (*want.VLAN != *have.VLAN || value(want.QoS) != *have.QoS || want.QinQ != have.QinQ)
	set(retag && !want.QinQ, "vlan", unix.IFLA_VF_VLAN, vlan)
	set(retag && want.QinQ, "vlan", unix.IFLA_VF_VLAN_LIST, append(vlan, unix.ETH_P_8021AD>>8, unix.ETH_P_8021AD&0xff, 0, 0))
	least, most := number(want.MinTxRate, have.MinTxRate), number(want.MaxTxRate, have.MaxTxRate)
	set(int(least) != *have.MinTxRate || int(most) != *have.MaxTxRate, "minTxRate and maxTxRate", unix.IFLA_VF_RATE, rtnl.Words(least, most))
	set(want.SpoofCheck != nil && *want.SpoofCheck != *have.SpoofCheck, "spoofCheck", unix.IFLA_VF_SPOOFCHK, bit(want.SpoofCheck))
	set(want.Trust != nil && *want.Trust != *have.Trust, "trust", unix.IFLA_VF_TRUST, bit(want.Trust))
	set(want.LinkState != "" && want.LinkState != have.LinkState, "linkState", unix.IFLA_VF_LINK_STATE,
		rtnl.Words(uint32(slices.Index(vfLinkStates(), want.LinkState))))
	if len(left.Missing) > 0 {
		return left
	}
	return nil
}
