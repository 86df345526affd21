// Command nearest prints, for each GPU of this machine, the nearest NIC that can
// be lent. It changes nothing and needs no privilege.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	"github.com/niclend/niclend/nic"
)

func main() {
	var opts nic.Options
	flag.StringVar(&opts.SysfsRoot, "sysfs", "", "where sysfs is mounted")
	flag.Parse()
	if err := run(context.Background(), opts, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, opts nic.Options, out io.Writer) error {
	gpus, err := nic.Accelerators(ctx, opts)
	if err != nil {
		return err
	}
	nics, err := nic.List(ctx, opts)
	if err != nil {
		return err
	}
	nics = slices.DeleteFunc(nics, func(d nic.Device) bool { return d.PCI == nil || !d.Lendable() })
	if len(gpus) == 0 || len(nics) == 0 {
		return fmt.Errorf("this machine has %d GPUs and %d PCI NICs to spare", len(gpus), len(nics))
	}
	for _, gpu := range gpus {
		best := slices.MinFunc(nics, func(a, b nic.Device) int { return cmp.Compare(a.PCI.Distance(gpu), b.PCI.Distance(gpu)) })
		fmt.Fprintf(out, "GPU %s: %s (%s), %s\n", gpu.Address, best.Name, best.ID, best.PCI.Distance(gpu))
	}
	return nil
}
