package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/niclend/niclend/internal/testutil/labs/internal/labenv"
)

// QMP sends a command to the guest's own QEMU and returns the result. An error fails the test.
// arguments, if not nil, is marshalled to JSON.
func (g *Guest) QMP(t testing.TB, command string, arguments any) json.RawMessage {
	t.Helper()
	result, err := g.qmp(command, arguments)
	must(t, err)
	return result
}

func (g *Guest) qmp(command string, arguments any) (json.RawMessage, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.monitor == nil {
		port, err := os.OpenFile("/dev/lab-qmp", os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		g.monitor, g.replies = port, json.NewDecoder(port)
		if _, err := g.exchange("qmp_capabilities", nil); err != nil {
			return nil, err
		}
	}
	return g.exchange(command, arguments)
}

func (g *Guest) exchange(command string, arguments any) (json.RawMessage, error) {
	request := struct {
		Execute   string `json:"execute"`
		Arguments any    `json:"arguments,omitempty"`
	}{command, arguments}
	err := g.monitor.SetDeadline(time.Now().Add(labenv.Patience))
	if err == nil {
		err = json.NewEncoder(g.monitor).Encode(request)
	}
	for err == nil { // pass over the greeting and events
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err = g.replies.Decode(&reply); reply.Return != nil {
			return reply.Return, nil
		} else if reply.Error != nil {
			return nil, fmt.Errorf("QMP %s: %s", command, reply.Error.Desc)
		}
	}
	return nil, fmt.Errorf("QMP %s: %w", command, err)
}
