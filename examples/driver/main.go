// Command driver is a complete, small network driver built on niclend's core
// packages alone. It is an NRI plugin: a pod with the annotation
//
//	example.com/nics: "2"
//
// gets two free NICs whose names match -nics, as net1 and net2.
//
// It keeps no state of its own, since the loans are recorded. A driver for real
// clusters also has to tell the scheduler of its NICs, as package adapters/dra does.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os/signal"
	"path"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"

	"github.com/niclend/niclend/netnsmove"
	"github.com/niclend/niclend/nic"
)

const (
	name       = "example-driver"
	annotation = "example.com/nics"
)

type driver struct {
	lender *netnsmove.Lender
	offer  string
}

func main() {
	offer := flag.String("nics", "rail*", "glob of the interface names to lend")
	flag.Parse()
	lender, err := netnsmove.New(netnsmove.Options{Logger: slog.Default(), ReturnWait: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	plugin, err := stub.New(&driver{lender, *offer}, stub.WithPluginName(name), stub.WithPluginIdx("20"))
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, plugin.Stop)
	for ctx.Err() == nil { // Run returns when the runtime restarts
		log.Print("disconnected: ", plugin.Run(ctx))
		time.Sleep(time.Second)
	}
}

// Synchronize returns the NICs of pods that ended while the driver was away.
func (d *driver) Synchronize(context.Context, []*api.PodSandbox, []*api.Container) ([]*api.ContainerUpdate, error) {
	go func() { // the runtime would not wait
		ended, err := d.lender.Reconcile(context.Background(), nil)
		log.Printf("connected; returned %d abandoned NICs, errors: %v", len(ended), err)
	}()
	return nil, nil
}

// RunPodSandbox lends all of a pod's NICs, or none.
func (d *driver) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	if err := d.attach(ctx, pod); err != nil {
		return errors.Join(err, d.StopPodSandbox(ctx, pod))
	}
	return nil
}

// CreateContainer catches a pod that started while the driver was away.
func (d *driver) CreateContainer(ctx context.Context, pod *api.PodSandbox, _ *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return nil, nil, d.attach(ctx, pod)
}

// StopPodSandbox gives the NICs back. It does not need the pod's namespace.
func (d *driver) StopPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	loans, err := d.loansOf(ctx, pod)
	for _, loan := range loans {
		err = errors.Join(err, d.lender.Return(ctx, loan.Owner))
	}
	return err
}

func (d *driver) loansOf(ctx context.Context, pod *api.PodSandbox) ([]netnsmove.Loan, error) {
	loans, err := d.lender.Loans(ctx)
	return slices.DeleteFunc(loans, func(l netnsmove.Loan) bool { return l.Labels.Manager != name || l.Owner.ID != pod.Id }), err
}

func (d *driver) attach(ctx context.Context, pod *api.PodSandbox) error {
	text, ok := pod.Annotations[annotation]
	if !ok {
		return nil
	}
	want, err := strconv.Atoi(text)
	if err != nil {
		return fmt.Errorf("annotation %s: %w", annotation, err)
	}
	loans, err := d.loansOf(ctx, pod)
	if err != nil {
		return err
	}
	devices, err := nic.List(ctx, nic.Options{})
	if err != nil {
		return err
	}
	have := len(loans)
	for _, device := range devices {
		if offered, _ := path.Match(d.offer, device.Name); have >= want || !offered || !device.Lendable() {
			continue
		}
		slot := fmt.Sprint("net", have+1)
		_, err := d.lender.Lend(ctx, netnsmove.Request{
			Device: nic.Selector{ID: device.ID},
			Netns:  netnsOf(pod), // empty, and refused, for a pod on the host's network
			Owner:  netnsmove.Owner{ID: pod.Id, Slot: slot},
			Config: netnsmove.Config{Name: slot},
			Labels: netnsmove.Labels{Manager: name, PodNamespace: pod.Namespace, PodName: pod.Name},
		})
		if err == nil {
			have++
		} else if !errors.Is(err, netnsmove.ErrBusy) {
			return err
		}
	}
	if have < want {
		return fmt.Errorf("the pod asks for %d NICs and only %d are free", want, have)
	}
	return nil
}

func netnsOf(pod *api.PodSandbox) string {
	for _, ns := range pod.GetLinux().GetNamespaces() {
		if ns.Type == "network" {
			return ns.Path
		}
	}
	return ""
}
