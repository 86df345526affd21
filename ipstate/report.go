package ipstate

import (
	"fmt"
	"strings"
)

// Item is one piece of a link's state, as a restore reports it.
type Item struct {
	// Kind is a word such as "link", "sysctl", "address" or "route". Later releases
	// and other packages may add more.
	Kind string `json:"kind"`
	// Key tells the item from others of its kind, such as "mtu 9000" or "192.0.2.10/24".
	Key string `json:"key"`
	// Cause says, for people, why the item was not restored.
	Cause string `json:"cause,omitempty"`
	// Owner is set for a delegated item. It is a routing protocol as ip-route prints
	// it, such as "bgp", or the name of a network manager.
	Owner string `json:"owner,omitempty"`
}

// String describes the item for people.
func (i Item) String() string {
	text := i.Kind + " " + i.Key
	if i.Kind == "link" { // the key names the setting
		text = i.Key
	}
	if i.Owner != "" {
		text += ", left to " + i.Owner
	}
	if i.Cause != "" {
		text += ": " + i.Cause
	}
	return text
}

// withoutCause returns what identifies the item.
func (i Item) withoutCause() Item { return Item{Kind: i.Kind, Key: i.Key} }

// Report says what a restore did. The zero Report found nothing to do.
type Report struct {
	// Restored was missing or different, and has been read back as it should be.
	Restored []Item `json:"restored,omitempty"`
	// Skipped has no place any more, in whole or in part: it has expired, or others
	// have replaced it. Trying again will not bring it back.
	Skipped []Item `json:"skipped,omitempty"`
	// Delegated belongs to another program, and is for that to put back.
	Delegated []Item `json:"delegated,omitempty"`
	// Left could not be restored now.
	Left []Item `json:"left,omitempty"`
	// Waiting says that something under way may let a later try restore more: the
	// link has no carrier yet, an address is tentative, or others are changing a route.
	Waiting bool `json:"waiting,omitempty"`
}

// Err returns an *IncompleteError if anything is left, and otherwise nil.
func (r Report) Err() error {
	if len(r.Left) == 0 {
		return nil
	}
	return &IncompleteError{Missing: texts(r.Left), Waiting: r.Waiting}
}

func texts(items []Item) (texts []string) {
	for _, item := range items {
		texts = append(texts, item.String())
	}
	return texts
}

// IncompleteError reports what a Restore could not bring about.
type IncompleteError struct {
	// Missing names each item, with the kernel's reason.
	Missing []string
	// Waiting says that a later Restore may do better; see Report.Waiting.
	Waiting bool
}

func (e *IncompleteError) Error() string {
	const most = 8
	if len(e.Missing) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(e.Missing[:most], "; "), len(e.Missing)-most)
	}
	return strings.Join(e.Missing, "; ")
}
