package firewall

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/netnsmove"
)

const (
	tableName = "niclend"
	// digestChain holds one rule that no packet meets, whose comment identifies
	// the table's content. Flushing the table takes it away too.
	digestChain = "digest"

	// A batch must fit in the send buffer and all its answers in the receive
	// buffer. This is a ceiling, not an allocation.
	socketBuffer = 256 << 20
	// patience ends a wait for answers that the kernel did not send.
	patience = time.Minute
)

// table is an open connection to our table in one namespace.
type table struct {
	nftables.Table
	conn *nftables.Conn
	// chains are those that the table had when it was opened.
	chains []*nftables.Chain
}

func open(ns *netnsmove.Sandbox) (*table, error) {
	t := &table{Table: nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}}
	err := ns.Do(func() (err error) {
		t.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(c *netlink.Conn) error {
			// These go past the node's limits if we are privileged, and up to them
			// if not. An error here would leak the socket; a failure shows later.
			_, _ = c.SetReadBuffer(socketBuffer), c.SetWriteBuffer(socketBuffer)
			_ = c.SetDeadline(time.Now().Add(patience))
			return nil
		}))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	chains, err := t.conn.ListChainsOfTableFamily(t.Family)
	if err != nil {
		t.close()
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	for _, c := range chains {
		if c.Table.Name == tableName {
			t.chains = append(t.chains, c)
		}
	}
	return t, nil
}

func (t *table) close() { _ = t.conn.CloseLasting() }

// unsupported reports whether open failed because the kernel has no nftables.
func unsupported(err error) bool {
	return errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL)
}

// Present reports whether the namespace has the table.
func Present(ns *netnsmove.Sandbox) (bool, error) {
	t, err := open(ns)
	if unsupported(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer t.close()
	return len(t.chains) > 0, nil
}

// Apply makes the table equal to r in one transaction, unless it is so already.
// It touches no other table and leaves nothing open.
func (r *Ruleset) Apply(ns *netnsmove.Sandbox) error {
	t, err := open(ns)
	if err != nil {
		if len(r.chains) == 0 && unsupported(err) {
			return nil
		}
		return err
	}
	defer t.close()
	if len(r.chains) > 0 {
		digest, err := r.digest()
		if err != nil || t.has(digest) {
			return err
		}
		t.replace(r, digest)
	} else if len(t.chains) > 0 {
		t.conn.DelTable(&t.Table)
	}
	err = t.conn.Flush()
	// The library joins an error for each refused message, which may be thousands.
	if first, ok := errors.AsType[*netlink.OpError](err); ok {
		err = first
	}
	if err != nil {
		return fmt.Errorf("write nftables table inet %s: %w", tableName, err)
	}
	return nil
}

func (r *Ruleset) digest() ([]byte, error) {
	sum := sha256.New()
	for _, c := range r.chains {
		for _, rule := range c.rules {
			sum.Write([]byte(c.Name + "\n"))
			for _, e := range rule {
				data, err := expr.Marshal(byte(nftables.TableFamilyINet), e)
				if err != nil {
					return nil, fmt.Errorf("encode a rule of chain %s: %w", c.Name, err)
				}
				sum.Write(data)
			}
		}
	}
	return userdata.AppendString(nil, userdata.TypeComment, fmt.Sprintf("%x", sum.Sum(nil))), nil
}

func (t *table) has(digest []byte) bool {
	if len(t.chains) == 0 {
		return false
	}
	rules, err := t.conn.GetRules(&t.Table, &nftables.Chain{Name: digestChain})
	return err == nil && len(rules) == 1 && bytes.Equal(rules[0].UserData, digest)
}

// replace queues the change. It keeps the hooked chains rather than make the
// table anew: for a moment there would be two on a hook, and a packet could
// meet the new one before the commit and the old one after it, both empty.
func (t *table) replace(r *Ruleset, digest []byte) {
	t.conn.AddTable(&t.Table)
	t.conn.FlushTable(&t.Table)
	wanted := map[string]bool{digestChain: true}
	for _, c := range r.chains {
		wanted[c.Name] = true
		header := c.Chain
		header.Table = &t.Table
		t.conn.AddChain(&header)
	}
	for _, c := range t.chains {
		if !wanted[c.Name] {
			t.conn.DelChain(c)
		}
	}
	for _, c := range r.chains {
		for _, rule := range c.rules {
			t.conn.AddRule(&nftables.Rule{Table: &t.Table, Chain: &c.Chain, Exprs: rule})
		}
	}
	mark := t.conn.AddChain(&nftables.Chain{Table: &t.Table, Name: digestChain})
	t.conn.AddRule(&nftables.Rule{Table: &t.Table, Chain: mark, Exprs: accept(), UserData: digest})
}
