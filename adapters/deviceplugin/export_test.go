package deviceplugin

// FakeRDMAMode stands in for the kernel, whose mode is one for the whole machine.
func (p *Plugin) FakeRDMAMode(exclusive func() bool) {
	p.rdmaExclusive = func() (bool, error) { return exclusive(), nil }
}
