package wait

import "sync"

// Nudge wakes whoever receives from c, which has a buffer of one. It never blocks.
func Nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Latest holds a value that one goroutine replaces and others follow. Its zero value holds T's.
type Latest[T any] struct {
	mu      sync.Mutex
	value   T
	changed chan struct{}
}

// Get returns the value, which must not be changed, and a channel that is closed when it is replaced.
func (l *Latest[T]) Get() (T, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.value, l.changed
}

// Value is Get without the channel.
func (l *Latest[T]) Value() T {
	value, _ := l.Get()
	return value
}

// Set replaces the value.
func (l *Latest[T]) Set(value T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.value = value
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}
