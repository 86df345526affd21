package netnsmove

import "time"

// announcement is the last wait of a change that sets up a link in a pod.
type announcement struct {
	pod       *netns
	record    *record
	index     int       // the link's, in the pod
	addresses int       // how many the change gave it
	applied   time.Time // when it did
	made      time.Time
}

// await announces the addresses once, and then gives the kernel a moment to make their GIDs.
func (a *announcement) await() (done bool, err error) {
	if a.made.IsZero() {
		if done, err = a.send(); !done {
			return false, err
		}
		a.made = time.Now()
	}
	return awaitGIDs(a.pod, a.record, a.made)
}

// send holds back while the kernel would drop the announcement over a loss of carrier.
func (a *announcement) send() (done bool, _ error) {
	const linkwatchDelay = 2 * time.Second // twice the kernel's own
	if a.addresses == 0 {
		return true, nil
	}
	link, err := a.pod.conn.LinkByIndex(a.index)
	if err != nil || link.LosingCarrier() && time.Since(a.applied) < linkwatchDelay {
		return false, err
	}
	err = a.pod.state.Announce(link.Name)
	return err == nil, err
}
