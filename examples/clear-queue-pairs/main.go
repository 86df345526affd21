// Command clear-queue-pairs is a prepare command for AMD's NICs. It has nicctl clear the
// RDMA queue pairs that a NIC's last pod left. Copy it to each node, and name it in the chart.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func main() {
	if err := clearQueuePairs(os.Getenv("NICLEND_PCI_ADDRESS")); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func clearQueuePairs(address string) error {
	if address == "" {
		return errors.New("NICLEND_PCI_ADDRESS is not set")
	}
	lif, err := findLIF(address)
	if err != nil {
		return err
	}
	out, err := nicctl("clear", "rdma", "internal", "queue-pair", "--lif", lif)
	if err == nil && !strings.Contains(string(out), ": Successful") {
		return fmt.Errorf("nicctl did not clear the queue pairs of %s: %q", address, out)
	}
	return err
}

// findLIF returns the ID of the logical interface by which nicctl knows a PCI function.
func findLIF(address string) (string, error) {
	out, err := nicctl("show", "card", "device", "-j")
	if err != nil {
		return "", err
	}
	var listing struct {
		Cards []struct {
			LIFs []struct {
				ID      string `json:"id"`
				Address string `json:"ethernet_controller_bdf"`
			} `json:"lif"`
		} `json:"nic"`
	}
	if err := json.Unmarshal(out, &listing); err != nil {
		return "", fmt.Errorf("read nicctl's list of cards: %w", err)
	}
	for _, card := range listing.Cards {
		for _, lif := range card.LIFs {
			if strings.EqualFold(lif.Address, address) {
				return lif.ID, nil
			}
		}
	}
	return "", fmt.Errorf("nicctl does not list %s", address)
}

func nicctl(args ...string) ([]byte, error) {
	cmd := exec.Command("nicctl", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("nicctl %s: %w", strings.Join(args, " "), err)
	}
	return out, nil
}
