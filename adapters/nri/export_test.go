package nri

import "time"

// SetResync must be called before Run.
func (p *Plugin) SetResync(d time.Duration) { p.resync = d }
