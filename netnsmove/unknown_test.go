package netnsmove_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

// enoughDescriptors is more than any call needs.
const enoughDescriptors = 30

// Each call runs out of descriptors at each point in turn. Whatever it then
// reports must be true, and the next call must be able to finish.
func TestShortOfDescriptors(t *testing.T) {
	notAnAnswer := func(t *testing.T, err error) {
		t.Helper()
		for _, answer := range []error{ipstate.ErrDamaged, nic.ErrNotFound, netnsmove.ErrDrift, netnsmove.ErrNoLoan, netnsmove.ErrInvalid} {
			if errors.Is(err, answer) {
				t.Errorf("a shortage passed for an answer: %v", err)
			}
		}
	}
	for name, c := range map[string]struct {
		lent bool
		call func(*node, netnsmove.Loan) error
		ends bool // success means that the NIC is home
	}{
		"lend": {call: func(n *node, _ netnsmove.Loan) error {
			_, err := n.Lend(n.t.Context(), n.request("nic0"))
			return err
		}},
		"return": {lent: true, ends: true, call: func(n *node, loan netnsmove.Loan) error { return n.Return(n.t.Context(), loan.Owner) }},
		"look on": {lent: true, call: func(n *node, loan netnsmove.Loan) error {
			ended, err := n.Reconcile(n.t.Context(), nil)
			loans, listErr := n.Loans(n.t.Context())
			if len(ended) > 0 || slices.ContainsFunc(loans, func(l netnsmove.Loan) bool { return l.Phase != netnsmove.PhaseLent }) {
				n.t.Errorf("ended %+v, and listed %+v", ended, loans)
			}
			_, statusErr := n.LinkStatus(n.t.Context(), loan)
			return errors.Join(err, listErr, statusErr, n.Check(n.t.Context(), loan.Owner))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.Host.IP(t, "sysctl ipv4/conf/nic0/arp_filter=1; route add 198.18.0.0/16 nexthop via 192.0.2.1 nexthop via 203.0.113.1")
			restored := n.remember()
			var err error
			for more := range enoughDescriptors {
				var loan netnsmove.Loan
				if c.lent {
					loan = n.lend(n.request("nic0"))
				}
				restore := netlab.LeaveDescriptors(t, more)
				err = c.call(n, loan)
				restore()
				notAnAnswer(t, err)
				if err == nil && n.Host.HasLink(t, "nic0") != c.ends {
					t.Fatalf("with %d descriptors it succeeded, but the NIC is in the wrong place", more)
				}
				n.giveBack(n.request("nic0").Owner)
				restored()
			}
			must(t, err)
		})
	}
}

func TestUnreadableRecordIsNotDamaged(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.NIC("nic1", "", "")
	restored := n.remember()
	unreadable, other, path := n.lend(n.request("nic0")), n.lend(n.request("nic1")), n.recordPath("nic0")
	must(t, errors.Join(os.Rename(path, path+".aside"), os.Mkdir(path, 0o700)))

	loans, err := n.Loans(t.Context())
	if expectError(t, err, unix.EISDIR); len(loans) != 1 || errors.Is(err, ipstate.ErrDamaged) {
		t.Errorf("listed %+v with %v", loans, err)
	}
	expectError(t, n.Return(t.Context(), unreadable.Owner), unix.EISDIR)
	expectError(t, n.Forget(t.Context(), "nic0"), unix.EISDIR)
	n.giveBack(other.Owner)

	must(t, errors.Join(os.Remove(path), os.Rename(path+".aside", path)))
	n.giveBack(unreadable.Owner)
	restored()
}

func TestLiveness(t *testing.T) {
	n := newNode(t)
	restored := n.remember()
	loan := n.lend(n.request("nic0"))
	expect := func(want netnsmove.Liveness, wantErr error) {
		t.Helper()
		if got, err := n.Liveness(t.Context(), loan); got != want || !errors.Is(err, wantErr) {
			t.Errorf("got %s, %v; want %s, %v", got, err, want, wantErr)
		}
	}
	expect(netnsmove.Alive, nil)
	restore := netlab.LeaveDescriptors(t, 1) // enough for the record, but not for the namespace's identity
	expect(netnsmove.Unknown, unix.EMFILE)
	restore()

	held, err := n.HoldNetns(t.Context(), loan)
	must(t, err)
	must(t, n.pod.Delete())
	expect(netnsmove.Gone, nil)
	_, err = n.HoldNetns(t.Context(), loan)
	expectError(t, err, fs.ErrNotExist)
	n.giveBack(loan.Owner) // the veth would have died with the namespace
	restored()
	must(t, held.Close())
	expect(netnsmove.Unknown, netnsmove.ErrNoLoan)
}
