package daemon

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"ztfs/formats/model"
	"ztfs/fs"
)

// A command reaches a daemon by a socket in its owner's state folder. The daemon
// sends a greeting. If the command then sends a request, the daemon answers with
// events. After an unmount, it closes the socket once it has let go of everything.

// Info describes a live mount.
type Info struct {
	PID    int    `json:"pid"`
	Source string `json:"source,omitempty"`
	// File is what a pack writes.
	File   string `json:"file"`
	Access string `json:"access"`
	Log    string `json:"log,omitempty"`
	// Fetched counts the bytes of remote files that have come over the network.
	Fetched int64 `json:"fetched_bytes"`
	// LeftOut is what the source holds that the mount does not show.
	LeftOut []model.Omission `json:"left_out,omitempty"`
}

// protocol is the version of these messages. A command treats a daemon of another as one that it cannot reach.
const protocol = 1

type greeting struct {
	Protocol int `json:"protocol"`
	Info
}

type request struct {
	Unmount
	Preview bool `json:"preview,omitempty"`
}

// Preview is what a pack would say if it began now.
type Preview struct {
	Warnings []string `json:"warnings,omitempty"`
	// Error says what would prevent the pack.
	Error string `json:"error,omitempty"`
}

// Unmount asks a daemon to check its changes, unmount and pack.
type Unmount struct {
	Discard bool `json:"discard,omitempty"`
	// Unchecked unmounts even if the changes cannot be packed, as a plain umount does.
	Unchecked bool `json:"unchecked,omitempty"`
	fs.Request
}

type event struct {
	Notice string `json:"notice,omitempty"`
	Done   int64  `json:"done,omitempty"`
	Total  int64  `json:"total,omitempty"`
	// The last event has Ended set.
	Ended  bool       `json:"ended,omitempty"`
	Report *fs.Report `json:"report,omitempty"`
	Error  string     `json:"error,omitempty"`
	// Temporary carries [MayPass] across.
	Temporary bool `json:"temporary,omitempty"`
	// Refused says that the changes failed their check, and the mount stays.
	Refused bool `json:"refused,omitempty"`
}

var errRefused = errors.New("the changes cannot be packed")

// patience is how long either side waits for the other to take or give a message that needs no work.
const patience = 10 * time.Second

// listen makes the socket RANDOM.DEVICE. The folder does not identify a mount: it can be renamed,
// and after a lazy unmount an older daemon of the same folder may still be serving.
func listen(dir, device string) (net.Listener, error) {
	listener, err := net.Listen("unix", filepath.Join(dir, rand.Text()[:8]+"."+device))
	if err != nil {
		return nil, fmt.Errorf("%w; set %s to a short path on a local disk", err, stateVariable)
	}
	return listener, nil
}

// caller is the daemon's end of a connection on which a request was made.
type caller struct {
	request
	conn net.Conn
}

func accept(listener net.Listener, info func() Info, callers chan<- *caller, done <-chan struct{}) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			c := &caller{conn: conn}
			greeted := json.NewEncoder(conn).Encode(greeting{protocol, info()}) == nil
			if greeted && json.NewDecoder(conn).Decode(&c.request) == nil {
				select {
				case callers <- c:
					return
				case <-done:
				}
			}
			conn.Close()
		}()
	}
}

// send gives up on a caller that has gone or stopped: the pack must not wait for it.
func (c *caller) send(e event) {
	if c.conn.SetWriteDeadline(time.Now().Add(patience)) != nil || json.NewEncoder(c.conn).Encode(e) != nil {
		c.conn.Close()
	}
}

func (c *caller) end(report *fs.Report, failure error) {
	e := event{Ended: true, Report: report}
	if failure != nil {
		e.Error, e.Temporary, e.Refused = failure.Error(), MayPass(failure), errors.Is(failure, errRefused)
	}
	c.send(e)
	c.conn.Close()
}
