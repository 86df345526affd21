package pool

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/niclend/niclend/nic"
)

var driverName = regexp.MustCompile(`^\w([-\w.]*\w)?$`)

// test is one value of a selector's key.
type test func(nic.Device) bool

// selector matches a device if, for each of its keys, some value does.
type selector struct {
	keys     [][]test
	rdma     bool
	vhostNet bool
	named    bool
}

func (s selector) matches(d nic.Device) bool {
	// A node is full of virtual links and switch ports that no wide selector means.
	if (d.Kind == nic.KindVirtual || d.Representor) && !s.named || s.rdma && d.RDMA == nil {
		return false
	}
	for _, values := range s.keys {
		if !slices.ContainsFunc(values, func(t test) bool { return t(d) }) {
			return false
		}
	}
	return true
}

func readSelector(n node) selector {
	var s selector
	key := func(read func(node) test) func(node) {
		return func(n node) {
			var values []test
			n.each(func(n node) {
				if n.text() == "" {
					n.want("a value")
				}
				values = append(values, read(n))
			})
			if len(values) > 0 {
				s.keys = append(s.keys, values)
			}
		}
	}
	const unsupported = "this selector is not supported, and to ignore it would select more than you mean"
	n.object(fields{
		"vendors":      key(hexID(func(d nic.Device) string { return pci(d).Vendor })),
		"devices":      key(hexID(func(d nic.Device) string { return pci(d).Device })),
		"pKeys":        key(hexID(func(d nic.Device) string { return strings.TrimPrefix(d.PKey, "0x") })),
		"acpiIndexes":  key(equal(func(d nic.Device) string { return pci(d).ACPIIndex })),
		"auxTypes":     key(equal(nic.Device.AuxType)),
		"linkTypes":    key(readLinkType),
		"drivers":      key(readDriver),
		"pciAddresses": key(readAddress),
		"pfNames":      key(parent(func(_ node, name string) string { return name }, func(vf *nic.VF) string { return vf.PFName })),
		"rootDevices":  key(parent(pciAddress, func(vf *nic.VF) string { return vf.PF })),
		"names":        key(func(n node) test { s.named = true; return readName(n) }),
		"isRdma":       func(n node) { s.rdma = n.boolean() },
		"ddpProfiles":  func(list node) { list.each(func(node) { list.fail(unsupported) }) },
		"vdpaType": func(n node) {
			if n.text() != "" {
				n.fail(unsupported)
			}
		},
		"needVhostNet": func(n node) { s.vhostNet = n.boolean() },
		// One of AMD's documented configs has it here.
		"excludeTopology": func(n node) { n.warn("has no effect here; it belongs beside resourceName") },
	})
	if len(s.keys) == 0 && !s.rdma {
		n.fail("it names nothing; for all hardware NICs, say linkTypes: [ether, infiniband]")
	}
	return s
}

func pci(d nic.Device) nic.PCI {
	if d.PCI == nil {
		return nic.PCI{}
	}
	return *d.PCI
}

func equal(of func(nic.Device) string) func(node) test {
	return func(n node) test {
		want := n.text()
		return func(d nic.Device) bool { return of(d) == want }
	}
}

// hexID reads a 16-bit ID, which is hexadecimal however it is written.
func hexID(of func(nic.Device) string) func(node) test {
	return func(n node) test {
		id, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(n.text()), "0x"), 16, 16)
		if err != nil {
			n.want("up to four hexadecimal digits, such as 1dd8")
		}
		want := fmt.Sprintf("%04x", id)
		return func(d nic.Device) bool { return of(d) == want }
	}
}

func readLinkType(n node) test {
	want := strings.ToLower(n.text())
	if want != "ether" && want != "infiniband" && want != "none" {
		n.want("ether, infiniband or none")
	}
	return func(d nic.Device) bool { return d.LinkType == want }
}

func readDriver(n node) test {
	want := word(n, "a driver's name")
	if !driverName.MatchString(want) {
		n.want("a driver's name, such as mlx5_core")
	}
	return func(d nic.Device) bool {
		return strings.EqualFold(d.Driver, want) || strings.EqualFold(pci(d).Driver, want)
	}
}

func readAddress(n node) test {
	want := pciAddress(n, n.text())
	return func(d nic.Device) bool { return pci(d).Address == want }
}

func pciAddress(n node, text string) string {
	s, err := nic.ParseSelector(text)
	if err != nil || s.PCI == "" {
		n.want("a PCI address such as 0000:41:00.0")
	}
	return s.PCI
}

func readName(n node) test {
	glob := word(n, "an interface name or a pattern such as rail*")
	if _, err := path.Match(glob, ""); err != nil {
		n.want("an interface name or a pattern such as rail*")
	}
	matches := func(name string) bool {
		ok, _ := path.Match(glob, name)
		return ok && name != ""
	}
	return func(d nic.Device) bool { return matches(d.Name) || slices.ContainsFunc(d.AltNames, matches) }
}

// word refuses what is plainly a list in one string, which would match nothing.
func word(n node, what string) string {
	text := n.text()
	if strings.ContainsAny(text, ", \t\n") {
		n.want(what + ", one to an item")
	}
	return text
}

// parent reads a physical function and, after "#", which of its VFs: "eth0#0,3-5".
func parent(normalize func(node, string) string, of func(*nic.VF) string) func(node) test {
	return func(n node) test {
		name, list, limited := strings.Cut(n.text(), "#")
		// YAML splits an unquoted [eth0#0,3-5] at the comma.
		if name != "" && strings.Trim(name, "0123456789- ") == "" {
			n.want(`a physical function before VF numbers, and quotes around a value such as "eth0#0,3-5"`)
		}
		want := normalize(n, strings.TrimSpace(name))
		var ranges [][2]int
		for part := range strings.SplitSeq(list, ",") {
			low, high, isRange := strings.Cut(part, "-")
			if !isRange {
				high = low
			}
			first, err1 := strconv.Atoi(strings.TrimSpace(low))
			last, err2 := strconv.Atoi(strings.TrimSpace(high))
			if want == "" || strings.ContainsAny(want, ", ") || limited && (err1 != nil || err2 != nil || first > last) {
				n.want("one physical function, with or without VF numbers such as #0,3-5")
			}
			ranges = append(ranges, [2]int{first, last})
		}
		return func(d nic.Device) bool {
			return d.VF != nil && of(d.VF) == want && (!limited ||
				slices.ContainsFunc(ranges, func(r [2]int) bool { return r[0] <= d.VF.Index && d.VF.Index <= r[1] }))
		}
	}
}
