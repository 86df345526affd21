package netnsmove

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/podnet"
)

// Limits on a request, far above real use.
const (
	maxItems     = 4096 // in each list or map of a Config
	maxOwnerSize = 253
	maxLabelSize = 1024
	maxErrors    = 10
)

// checker parses the values of a request and collects what is wrong with them.
// After an error a method returns a zero value.
type checker struct{ errs []error }

func (c *checker) err() error { return errors.Join(c.errs...) }

func (c *checker) fail(field, value, reason string) {
	if len(c.errs) < maxErrors {
		c.errs = append(c.errs, &FieldError{Field: field, Value: value, Reason: reason})
	}
}

func (c *checker) faults(faults []podnet.Fault) {
	for _, f := range faults {
		c.fail(f.Field, f.Value, f.Reason)
	}
}

// fits reports whether a list is short enough to look at.
func (c *checker) fits(field string, n int) bool {
	if n > maxItems {
		c.fail(field, fmt.Sprintf("%d items", n), fmt.Sprintf("at most %d are allowed", maxItems))
	}
	return n <= maxItems
}

// each parses the items of a list.
func each[T, U any](c *checker, field string, items []T, parse func(field string, item T) U) (parsed []U) {
	if c.fits(field, len(items)) {
		for i, item := range items {
			parsed = append(parsed, parse(fmt.Sprintf("%s[%d]", field, i), item))
		}
	}
	return parsed
}

// number takes zero, which means unset, or a value in range.
func (c *checker) number(field string, n, least, most int) uint32 {
	if n != 0 && (n < least || n > most) {
		c.fail(field, strconv.Itoa(n), fmt.Sprintf("must be from %d to %d", least, most))
		return 0
	}
	return uint32(n)
}

func (c *checker) u32(field string, n int) uint32 { return c.number(field, n, 0, math.MaxUint32) }

// choice returns the first option for an empty value.
func (c *checker) choice(field, value string, options ...string) string {
	word := strings.ToLower(strings.TrimSpace(value))
	if slices.Contains(options, word) {
		return word
	}
	if word != "" {
		c.fail(field, value, "must be one of "+strings.Join(options, ", "))
	}
	return options[0]
}

// addr takes an empty value as no address.
func (c *checker) addr(field, value string) netip.Addr {
	if value = strings.TrimSpace(value); value == "" {
		return netip.Addr{}
	}
	addr, err := netip.ParseAddr(value)
	addr = addr.Unmap()
	if err != nil || addr.Zone() != "" || addr.IsMulticast() || addr.IsUnspecified() {
		c.fail(field, value, "not a unicast IP address")
		return netip.Addr{}
	}
	return addr
}

// subnet takes a prefix or one address, and an empty value as none.
func (c *checker) subnet(field, value string) netip.Prefix {
	if value = strings.TrimSpace(value); value == "" {
		return netip.Prefix{}
	}
	prefix, err := netip.ParsePrefix(value)
	if addr, addrErr := netip.ParseAddr(value); addrErr == nil && addr.Zone() == "" && !addr.IsUnspecified() {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		c.fail(field, value, "not a prefix like 192.0.2.0/24, 0.0.0.0/0 or ::/0")
	case prefix != prefix.Masked():
		c.fail(field, value, fmt.Sprintf("has host bits set; did you mean %s?", prefix.Masked()))
	default:
		return prefix
	}
	return netip.Prefix{}
}

// mac returns the usual spelling, and takes an empty value as none.
func (c *checker) mac(field, value string, unicast bool) string {
	if value = strings.TrimSpace(value); value == "" {
		return ""
	}
	mac, err := net.ParseMAC(value)
	switch {
	case err != nil:
		c.fail(field, value, "not a hardware address like 02:00:00:00:00:01")
	case unicast && len(mac) == 6 && (mac[0]&1 != 0 || [6]byte(mac) == [6]byte{}):
		c.fail(field, value, "an interface cannot have a multicast or zero address")
	}
	return mac.String()
}

func (c *checker) linkName(field, value string) string {
	name := strings.TrimSpace(value)
	if name != "" && !validLinkName(name) {
		c.fail(field, value, "an interface name has 1 to 15 bytes without spaces, '/', ':' or '%', and is not ., .., all or default")
	}
	return name
}

func validLinkName(name string) bool {
	return name != "" && len(name) < unix.IFNAMSIZ && plain(name) && !strings.ContainsAny(name, ":%") &&
		!slices.Contains([]string{".", "..", "all", "default"}, name)
}

// plain reports whether text is one printable word without a slash.
func plain(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return r == '/' || r == ' ' || !unicode.IsPrint(r) })
}

func (c *checker) owner(field string, o Owner) {
	const rule = "must be at most 253 bytes, without spaces, slashes or control characters"
	first, _ := utf8.DecodeRuneInString(o.ID)
	if len(o.ID) > maxOwnerSize || !plain(o.ID) || !unicode.IsLetter(first) && !unicode.IsDigit(first) {
		c.fail(field+".id", o.ID, "must start with a letter or digit, and "+rule)
	}
	if len(o.Slot) > maxOwnerSize || !plain(o.Slot) {
		c.fail(field+".slot", o.Slot, rule)
	}
}

func (o Owner) validate() error {
	var c checker
	c.owner("owner", o)
	return c.err()
}

// parse checks all of a request that can be checked without looking at the host.
func (r Request) parse() (settings, error) {
	var c checker
	c.owner("owner", r.Owner)
	if r.Reservation != (Owner{}) {
		c.owner("reservation", r.Reservation)
		if r.Reservation == r.Owner {
			c.fail("reservation", r.Reservation.String(), "must differ from the owner")
		}
	}
	l := r.Labels
	for _, label := range []string{l.Manager, l.Network, l.PodNamespace, l.PodName, l.PodUID} {
		if len(label) > maxLabelSize {
			c.fail("labels", label, fmt.Sprintf("longer than %d bytes", maxLabelSize))
		}
	}
	s := c.config(r.Config)
	if r.Child != nil {
		s.child = new(c.child(*r.Child))
		if r.Config.VF != nil {
			c.fail("vf", "", "a child has no VF settings of its own")
		}
	}
	return s, errors.Join(c.err(), r.Device.Validate())
}

// Validate returns a *FieldError for each bad value, joined.
func (c Child) Validate() error {
	var check checker
	check.child(c)
	return check.err()
}

// child returns the Child with its defaults filled in.
func (c *checker) child(child Child) Child {
	if strings.TrimSpace(child.Kind) == "" {
		c.fail("child.kind", "", "is required: macvlan, ipvlan or vlan")
	}
	child.Kind = c.choice("child.kind", child.Kind, "macvlan", "ipvlan", "vlan")
	switch child.Kind {
	case "macvlan":
		child.Mode = c.choice("child.mode", child.Mode, "bridge", "private", "vepa")
	case "ipvlan":
		child.Mode = c.choice("child.mode", child.Mode, "l2", "l3", "l3s")
	default:
		if child.Mode != "" {
			c.fail("child.mode", child.Mode, "a vlan has no mode")
		}
		if child.VLAN < 1 || child.VLAN > 4094 {
			c.fail("child.vlan", strconv.Itoa(child.VLAN), "must be from 1 to 4094")
		}
		return child
	}
	if child.VLAN != 0 {
		c.fail("child.vlan", strconv.Itoa(child.VLAN), "only a vlan has one")
	}
	return child
}
