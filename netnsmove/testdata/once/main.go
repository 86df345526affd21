// Command once makes one call of a Lender, so that a test can kill it midway.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/niclend/niclend/netnsmove"
)

func main() {
	var req netnsmove.Request
	if err := json.NewDecoder(os.Stdin).Decode(&req); err != nil {
		log.Fatal(err)
	}
	lender, err := netnsmove.New(netnsmove.Options{StateDir: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	switch ctx := context.Background(); os.Args[1] {
	case "lend":
		_, err = lender.Lend(ctx, req)
	case "lend-all": // nic1 first
		first := req
		first.Device.Name, first.Owner.Slot, first.Config = "nic1", "net2", netnsmove.Config{Name: "net2"}
		_, err = lender.LendAll(ctx, []netnsmove.Request{first, req})
	case "set-addressing":
		c := req.Config
		_, err = lender.SetAddressing(ctx, req.Owner, netnsmove.Addressing{Addresses: c.Addresses, Routes: c.Routes, Rules: c.Rules})
	case "reserve":
		_, err = lender.Reserve(ctx, req)
	default:
		err = lender.Return(ctx, req.Owner)
	}
	if err != nil {
		log.Fatal(err)
	}
}
