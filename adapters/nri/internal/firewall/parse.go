package firewall

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/adapters/nri/v1alpha1"
	"github.com/niclend/niclend/netnsmove"
)

// Part is the checked policy and mesh of one profile. It is never changed, so
// pods can share it.
type Part struct {
	ingress, egress *filter
	// inbound and outbound are whole rules, and nil without redirection.
	inbound, outbound []match
}

// filter is one direction of a policy. No links means all.
type filter struct {
	links []match
	allow []conditions
}

// conditions hold when one match of each list that is not empty does.
type conditions [][]match

// Parse checks a profile's policy and mesh, either of which may be nil. It does
// not rely on the CRD's schema. Errors are joined *netnsmove.FieldError.
func Parse(policy *v1alpha1.Policy, mesh *v1alpha1.Mesh) (*Part, error) {
	var p parser
	var part Part
	if policy != nil {
		part.ingress = p.filter("policy.ingress", inward(), policy.Ingress)
		part.egress = p.filter("policy.egress", outward(), policy.Egress)
	}
	if mesh != nil {
		p.mesh(&part, mesh)
	}
	if len(p.errs) > 0 {
		return nil, errors.Join(p.errs...)
	}
	return &part, nil
}

type parser struct{ errs []error }

func (p *parser) fail(field string, value any, reason string) {
	p.errs = append(p.errs, &netnsmove.FieldError{Field: field, Value: fmt.Sprint(value), Reason: reason})
}

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

func (p *parser) filter(field string, s side, in *v1alpha1.Filter) *filter {
	if in == nil {
		return nil
	}
	f := &filter{links: p.links(field+".interfaces", s, in.Interfaces)}
	for i, allow := range in.Allow {
		field := item(field+".allow", i)
		var peers, services []match
		for j, peer := range allow.Peers {
			peers = append(peers, p.peer(item(field+".peers", j), s, peer))
		}
		for j, port := range allow.Ports {
			services = append(services, p.service(item(field+".ports", j), port)...)
		}
		f.allow = append(f.allow, conditions{p.links(field+".interfaces", s, allow.Interfaces), peers, services})
	}
	return f
}

func (p *parser) links(field string, s side, patterns []v1alpha1.InterfacePattern) (links []match) {
	odd := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("/:*", r) }
	for i, pattern := range patterns {
		name := strings.TrimSuffix(string(pattern), "*")
		if name == "" || len(pattern) >= unix.IFNAMSIZ || strings.ContainsFunc(name, odd) {
			p.fail(item(field, i), pattern, "must be an interface name of up to 15 bytes, or the start of one and a star")
		}
		links = append(links, s.name(string(pattern)))
	}
	return links
}

func (p *parser) prefix(field string, text v1alpha1.CIDR) (netip.Prefix, bool) {
	prefix, err := netip.ParsePrefix(string(text))
	if addr, addrErr := netip.ParseAddr(string(text)); addrErr == nil && addr.Zone() == "" {
		prefix, err = netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	switch {
	case err != nil:
		p.fail(field, text, "must be an address, or a prefix such as 192.0.2.0/24")
	case prefix.Addr().Is4In6():
		p.fail(field, text, "matches no packet; write the IPv4 address itself")
	case prefix != prefix.Masked():
		p.fail(field, text, fmt.Sprintf("has host bits; write %s or %s", prefix.Masked(), prefix.Addr()))
	default:
		return prefix, true
	}
	return netip.Prefix{}, false
}

func (p *parser) peer(field string, s side, peer v1alpha1.Peer) match {
	within, ok := p.prefix(field+".cidr", peer.CIDR)
	if !ok {
		return nil
	}
	var except []netip.Prefix
	for i, text := range peer.Except {
		field := item(field+".except", i)
		prefix, ok := p.prefix(field, text)
		if ok && (!within.Contains(prefix.Addr()) || prefix.Bits() <= within.Bits()) {
			p.fail(field, text, "must be a part of "+within.String())
		} else if ok {
			except = append(except, prefix)
		}
	}
	return s.peer(within, except...)
}

func (p *parser) port(field string, port v1alpha1.PortNumber) uint16 {
	if port < 1 || port > math.MaxUint16 {
		p.fail(field, port, "must be from 1 to 65535")
	}
	return uint16(port)
}

func (p *parser) service(field string, in v1alpha1.Port) []match {
	var number byte
	switch in.Protocol {
	case "", v1alpha1.ProtocolTCP:
		number = unix.IPPROTO_TCP
	case v1alpha1.ProtocolUDP:
		number = unix.IPPROTO_UDP
	case v1alpha1.ProtocolSCTP:
		number = unix.IPPROTO_SCTP
	case v1alpha1.ProtocolICMP:
		if in.Port != 0 || in.EndPort != 0 {
			p.fail(field+".port", in.Port, "ICMP has no ports")
		}
		return []match{protocol(unix.IPPROTO_ICMP), protocol(unix.IPPROTO_ICMPV6)}
	default:
		p.fail(field+".protocol", in.Protocol, "must be TCP, UDP, SCTP or ICMP")
	}
	if in.Port == 0 && in.EndPort == 0 {
		return []match{protocol(number)}
	}
	first, last := p.port(field+".port", in.Port), uint16(0)
	if in.EndPort != 0 {
		if last = p.port(field+".endPort", in.EndPort); in.EndPort < in.Port {
			p.fail(field+".endPort", in.EndPort, "is below port")
		}
	}
	return []match{ports(number, first, last)}
}

func (p *parser) mesh(part *Part, in *v1alpha1.Mesh) {
	part.inbound = p.redirect("mesh.inbound", inward(), in.Inbound, in.ExemptInterfaces)
	if in.Outbound == nil {
		return
	}
	switch uid := in.ExemptUID; {
	case uid == nil:
		p.fail("mesh.exemptUID", "", "is needed with outbound, or the proxy's own connections would come back to it")
	case *uid < 0 || *uid >= math.MaxUint32:
		p.fail("mesh.exemptUID", *uid, "must be from 0 to 4294967294")
	default:
		part.outbound = p.redirect("mesh.outbound", outward(), in.Outbound, in.ExemptInterfaces, user(uint32(*uid)))
	}
}

func (p *parser) redirect(field string, s side, in *v1alpha1.Redirect, links []v1alpha1.InterfacePattern, exempt ...match) (rules []match) {
	if in == nil {
		return nil
	}
	exempt = append(exempt, s.name(loopback))
	exempt = append(exempt, p.links("mesh.exemptInterfaces", s, links)...)
	for i, port := range in.ExemptPorts {
		exempt = append(exempt, ports(unix.IPPROTO_TCP, p.port(item(field+".exemptPorts", i), port), 0))
	}
	for i, text := range in.ExemptCIDRs {
		if prefix, ok := p.prefix(item(field+".exemptCIDRs", i), text); ok {
			exempt = append(exempt, s.peer(prefix))
		}
	}
	for _, m := range exempt {
		rules = append(rules, append(m, accept()...))
	}
	return append(rules, redirect(p.port(field+".port", in.Port)))
}
