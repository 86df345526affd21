package nic_test

import (
	"context"
	"fmt"
	"log"

	"github.com/niclend/niclend/nic"
)

func ExampleFind() {
	d, err := nic.Find(context.Background(), nic.Selector{Name: "lo"}, nic.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(d.Lendable(), "because", d.Unavailable)
	// Output: false because it is the loopback device
}

func ExampleParseSelector() {
	s, err := nic.ParseSelector("C1:00.0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s)
	// Output: pci=0000:c1:00.0
}
