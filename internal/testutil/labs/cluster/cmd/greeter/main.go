// Command greeter stands in for a mesh proxy. It listens on the TCP ports given
// as arguments, and tells each client the destination that it first asked for.
package main

import (
	"fmt"
	"log"
	"net"
	"os"

	"github.com/niclend/niclend/internal/testutil/wiretest"
)

func main() {
	for _, port := range os.Args[1:] {
		listener, err := net.Listen("tcp", ":"+port)
		if err != nil {
			log.Fatal(err)
		}
		go serve(listener)
	}
	select {}
}

func serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintln(conn, wiretest.Greeting(conn.(*net.TCPConn)))
		_ = conn.Close()
	}
}
