package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/niclend/niclend/netnsmove"
)

// scrapeLimit is half of Prometheus's default timeout.
const scrapeLimit = 5 * time.Second

// loans turns records, and the links they name, into metrics.
type loans struct {
	lender                *netnsmove.Lender
	readable, count, left *prometheus.Desc
	up, carrier, cordoned *prometheus.Desc
	counters              []linkCounter
}

type linkCounter struct {
	desc *prometheus.Desc
	read func(netnsmove.LinkStatus) uint64
}

func newLoans(lender *netnsmove.Lender) *loans {
	// Not "namespace" and "pod": a scrape gives those names to the daemon's own.
	ofLink := func(name, help string) *prometheus.Desc {
		return prometheus.NewDesc("niclend_nic_"+name, help, []string{"device", "interface", "pod_namespace", "pod_name"}, nil)
	}
	counter := func(name, what string, read func(netnsmove.LinkStatus) uint64) linkCounter {
		return linkCounter{ofLink(name+"_total", what+" by a lent NIC, also before this loan."), read}
	}
	type status = netnsmove.LinkStatus
	return &loans{
		lender:   lender,
		readable: prometheus.NewDesc("niclend_records_readable", "Whether the loan records and the cordons could be listed.", nil, nil),
		count:    prometheus.NewDesc("niclend_loans", "Loans on the node, by state.", []string{"state"}, nil),
		left:     prometheus.NewDesc("niclend_unfinished_return_age_seconds", "How long a NIC has been on its way back.", []string{"device"}, nil),
		cordoned: prometheus.NewDesc("niclend_nic_cordoned", "A NIC is out of service.", []string{"device"}, nil),
		up:       ofLink("up", "Whether a lent NIC is set up in its pod."),
		carrier:  ofLink("carrier", "Whether a lent NIC has carrier."),
		counters: []linkCounter{
			counter("receive_bytes", "Bytes received", func(s status) uint64 { return s.RxBytes }),
			counter("transmit_bytes", "Bytes sent", func(s status) uint64 { return s.TxBytes }),
			counter("receive_packets", "Packets received", func(s status) uint64 { return s.RxPackets }),
			counter("transmit_packets", "Packets sent", func(s status) uint64 { return s.TxPackets }),
			counter("receive_errors", "Receive errors seen", func(s status) uint64 { return s.RxErrors }),
			counter("transmit_errors", "Transmit errors seen", func(s status) uint64 { return s.TxErrors }),
			counter("receive_drops", "Incoming packets dropped", func(s status) uint64 { return s.RxDropped }),
			counter("transmit_drops", "Outgoing packets dropped", func(s status) uint64 { return s.TxDropped }),
		},
	}
}

func (l *loans) describe(ch chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{l.readable, l.count, l.left, l.up, l.carrier, l.cordoned} {
		ch <- d
	}
	for _, c := range l.counters {
		ch <- c.desc
	}
}

func (l *loans) collect(ch chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeLimit)
	defer cancel()
	cordons, cordonErr := l.lender.Cordons(ctx)
	for _, c := range cordons {
		Send(ch, l.cordoned, prometheus.GaugeValue, 1, c.ID)
	}
	all, err := l.lender.Loans(ctx)
	Send(ch, l.readable, prometheus.GaugeValue, Number(err == nil && cordonErr == nil))
	if err != nil {
		return
	}
	count := map[netnsmove.Phase]int{
		netnsmove.PhaseReserved: 0, netnsmove.PhaseLending: 0, netnsmove.PhaseLent: 0,
		netnsmove.PhaseReturning: 0, netnsmove.PhaseDamaged: 0,
	}
	for _, loan := range all {
		count[loan.Phase]++
		switch {
		case loan.Phase == netnsmove.PhaseReturning:
			Send(ch, l.left, prometheus.GaugeValue, time.Since(loan.Since).Seconds(), loan.ID)
		case loan.Phase == netnsmove.PhaseLent && !loan.Device.Linkless():
			l.collectLink(ctx, ch, loan)
		}
	}
	for phase, n := range count {
		Send(ch, l.count, prometheus.GaugeValue, float64(n), string(phase))
	}
}

func (l *loans) collectLink(ctx context.Context, ch chan<- prometheus.Metric, loan netnsmove.Loan) {
	status, err := l.lender.LinkStatus(ctx, loan)
	if err != nil {
		return // returned since the records were read, or its pod is gone
	}
	labels := []string{loan.ID, loan.Interface.Name, loan.Labels.PodNamespace, loan.Labels.PodName}
	Send(ch, l.up, prometheus.GaugeValue, Number(status.Up), labels...)
	Send(ch, l.carrier, prometheus.GaugeValue, Number(status.Carrier), labels...)
	for _, c := range l.counters {
		Send(ch, c.desc, prometheus.CounterValue, float64(c.read(status)), labels...)
	}
}

// Send gives a collector's channel one sample.
func Send(ch chan<- prometheus.Metric, desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "?") // an interface name is any bytes
	}
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	ch <- metric
}

// Number is 1 for true and 0 for false.
func Number(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
