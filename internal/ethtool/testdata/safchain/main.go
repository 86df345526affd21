// Command safchain asks safchain/ethtool for the loopback's features with each amount
// of stack in use, and prints how often it got none. It is a program of its own because
// the kernel then writes to a stack that has been freed.
package main

import (
	"fmt"
	"log"

	"github.com/safchain/ethtool"
)

//go:noinline
func atDepth(depth int, call func()) {
	if depth == 0 {
		call()
		return
	}
	atDepth(depth-1, call)
}

func main() {
	library, err := ethtool.NewEthtool()
	if err != nil {
		log.Fatal(err)
	}
	empty := 0
	for depth := range 3000 {
		done := make(chan struct{})
		go atDepth(depth, func() {
			if features, err := library.FeatureNames("lo"); err == nil && len(features) == 0 {
				empty++
			}
			close(done)
		})
		if <-done; empty > 0 {
			break
		}
	}
	fmt.Println(empty)
}
