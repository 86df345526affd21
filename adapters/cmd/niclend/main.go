// Command niclend lists a node's NICs, lends and returns them, and repairs
// what a crash has left.
package main

import (
	"context"
	"os"

	"github.com/niclend/niclend/adapters/internal/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
