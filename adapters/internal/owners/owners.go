// Package owners reads the two options that say how a loan treats the other owners of
// a NIC, in the one syntax that flags and the CNI configuration share.
package owners

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/niclend/niclend/ipstate"
	"github.com/niclend/niclend/netnsmove"
)

// Options are the parsed values. The zero value means the defaults.
type Options struct {
	protocols []int
	wait      time.Duration
}

// Register adds the options to a set of flags.
func (o *Options) Register(set *flag.FlagSet) {
	set.Func("daemon-protocols", "`list` of the route protocols that are left to routing daemons, such as bgp,bird,196, or none (default: those of the known daemons)", o.SetProtocols)
	set.Func("owner-wait", "`duration` after a return for which the next loan waits for what was left to a routing daemon or network manager (default 10s)", o.SetWait)
}

// SetProtocols takes names and numbers with commas between them, or "none". An empty text means the default.
func (o *Options) SetProtocols(text string) (err error) {
	o.protocols, err = ipstate.ParseDaemonProtocols(text)
	return err
}

// SetWait takes a duration such as "10s". With "0" a loan does not wait, and an empty text means the default.
func (o *Options) SetWait(text string) error {
	if text = strings.TrimSpace(text); text == "" {
		o.wait = 0
		return nil
	}
	const longest = time.Minute
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 || wait > longest {
		return fmt.Errorf("%.40q: want a duration from 0 to %s, such as 10s", text, longest)
	}
	o.wait = cmp.Or(wait, -1)
	return nil
}

// Apply returns the core's options with these.
func (o *Options) Apply(core netnsmove.Options) netnsmove.Options {
	core.DaemonProtocols, core.OwnerWait = o.protocols, o.wait
	return core
}
