package metrics_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/niclend/niclend/adapters/internal/metrics"
	"github.com/niclend/niclend/internal/testutil/netlab"
	"github.com/niclend/niclend/lendtest"
	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

func TestMain(m *testing.M) { lendtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func setUp(t *testing.T) (*lendtest.Node, *netnsmove.Lender, *prometheus.Registry, *metrics.Metrics) {
	node := lendtest.NewNode(t)
	node.AddNIC("rail0", "192.0.2.2/24", "192.0.2.1/24")
	lender, err := netnsmove.New(netnsmove.Options{StateDir: t.TempDir(), Host: nic.Options{Netns: node.Host.Path}, ReturnWait: -1})
	must(t, err)
	registry := prometheus.NewPedanticRegistry()
	m, err := metrics.New(registry, lender)
	must(t, err)
	return node, lender, registry, m
}

// scrape maps a metric's name and label values to its value, or a histogram's count.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	families, err := registry.Gather()
	must(t, err)
	values := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			key := family.GetName()
			for _, label := range m.Label {
				key += " " + label.GetValue()
			}
			values[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return values
}

func expect(t *testing.T, registry *prometheus.Registry, want map[string]float64) {
	t.Helper()
	lendtest.Eventually(t, func() error {
		got := scrape(t, registry)
		for key, value := range want {
			if have, ok := got[key]; !ok || have != value {
				return fmt.Errorf("want %s = %v in %v", key, value, got)
			}
		}
		return nil
	})
}

func TestLentNIC(t *testing.T) {
	node, lender, registry, _ := setUp(t)
	expect(t, registry, map[string]float64{"niclend_loans lent": 0, "niclend_records_readable": 1})
	pod, owner := node.NewPod(), netnsmove.Owner{ID: "sandbox"}
	_, err := lender.Lend(t.Context(), netnsmove.Request{
		Device: nic.Selector{Name: "rail0"}, Netns: pod.Path, Owner: owner, Config: netnsmove.Config{Name: "net1"},
		Labels: netnsmove.Labels{PodNamespace: "team", PodName: "trainer"},
	})
	must(t, err)
	const link = " rail0 net1 trainer team"
	expect(t, registry, map[string]float64{"niclend_loans lent": 1, "niclend_nic_up" + link: 1, "niclend_nic_carrier" + link: 1})

	before := scrape(t, registry)
	must(t, netlab.Reach(netlab.At(t, pod.Path), "192.0.2.2", netlab.At(t, node.Switch.Path), "192.0.2.1"))
	after := scrape(t, registry)
	for _, name := range []string{"receive_bytes", "transmit_bytes", "receive_packets", "transmit_packets"} {
		if key := "niclend_nic_" + name + "_total" + link; after[key] <= before[key] {
			t.Errorf("%s went from %v to %v", key, before[key], after[key])
		}
	}
	node.Switch.IP(t, "link set sw-rail0 down")
	expect(t, registry, map[string]float64{"niclend_nic_up" + link: 1, "niclend_nic_carrier" + link: 0})

	node.Switch.IP(t, "link set sw-rail0 up")
	must(t, lender.Return(t.Context(), owner))
	expect(t, registry, map[string]float64{"niclend_loans lent": 0})
	if _, ok := scrape(t, registry)["niclend_nic_carrier"+link]; ok {
		t.Error("a returned NIC is still labelled with its pod")
	}
}

func TestUnfinishedReturn(t *testing.T) {
	node, lender, registry, m := setUp(t)
	node.Host.IP(t, "nexthop add id 7 via 192.0.2.1 dev rail0") // needs carrier to come back
	owner := netnsmove.Owner{ID: "sandbox"}
	_, err := lender.Lend(t.Context(), netnsmove.Request{Device: nic.Selector{Name: "rail0"}, Netns: node.NewPod().Path, Owner: owner})
	must(t, err)
	node.Switch.IP(t, "link set sw-rail0 down")
	start := time.Now()
	m.Observe("return", start, lender.Return(t.Context(), owner))
	expect(t, registry, map[string]float64{"niclend_loans returning": 1, "niclend_operation_failures_total unfinished return": 1})
	if age := scrape(t, registry)["niclend_unfinished_return_age_seconds rail0"]; age <= 0 || age > time.Since(start).Seconds() {
		t.Errorf("the age is %v s, and the return began %v ago", age, time.Since(start))
	}
}

func TestOperations(t *testing.T) {
	_, lender, registry, first := setUp(t)
	second, err := metrics.New(registry, lender)
	must(t, err)
	none, err := metrics.New(nil, lender)
	must(t, err)
	for _, m := range []*metrics.Metrics{first, second, none} {
		m.Observe("lend", time.Now(), nil)
		m.Observe("lend", time.Now(), fmt.Errorf("wrapped: %w", &netnsmove.BusyError{}))
		m.Failed("reconcile", errors.New("odd"))
		m.Failed("reconcile", nil)
		m.Reconciled(make([]netnsmove.Loan, 2), nil)
	}
	expect(t, registry, map[string]float64{
		"niclend_operation_duration_seconds lend": 4, "niclend_operation_failures_total busy lend": 2,
		"niclend_operation_failures_total other reconcile": 2, "niclend_repairs_total": 4,
	})
}
