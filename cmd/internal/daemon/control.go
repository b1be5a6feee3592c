package daemon

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"ztfs/fs"
	"ztfs/internal/printable"
)

// A command reaches a daemon by a socket in its owner's state folder. The daemon
// greets it with an [Info]. If the command then sends an [Unmount], the daemon
// answers with events, and closes the socket once it has let go of everything.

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
}

// Unmount asks a daemon to check its changes, unmount and pack.
type Unmount struct {
	Discard bool `json:"discard,omitempty"`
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
}

// patience is how long either side waits for the other to take or give a message that needs no work.
const patience = 10 * time.Second

func socketPrefix(dir, mountPoint string) string {
	sum := sha256.Sum256([]byte(mountPoint))
	return filepath.Join(dir, fmt.Sprintf("%x-", sum[:6]))
}

// listen takes a name of its own, since an earlier daemon of this mount point may still be packing.
func listen(mountPoint string) (net.Listener, error) {
	dir, err := ownStateDir()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("unix", socketPrefix(dir, mountPoint)+rand.Text()[:8])
	if err != nil {
		return nil, fmt.Errorf("%w; set %s to a short path on a local disk", err, stateVariable)
	}
	return listener, nil
}

// Client is a connection to the daemon of a mount.
type Client struct {
	Info
	conn   net.Conn
	events *json.Decoder
}

// Dial returns nil if the mount has no daemon that we can reach. It removes the sockets of dead ones.
func Dial(mount *fs.MountEntry) *Client {
	for _, dir := range stateDirs(mount.Owner) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			socket := filepath.Join(dir, entry.Name())
			if !strings.HasPrefix(socket, socketPrefix(dir, mount.Dir)) {
				continue
			}
			conn, err := net.Dial("unix", socket)
			if errors.Is(err, syscall.ECONNREFUSED) {
				_ = os.Remove(socket)
			}
			if err != nil {
				continue
			}
			c := &Client{conn: conn, events: json.NewDecoder(conn)}
			if conn.SetDeadline(time.Now().Add(patience)) == nil && c.events.Decode(&c.Info) == nil && conn.SetDeadline(time.Time{}) == nil {
				return c
			}
			conn.Close()
		}
	}
	return nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Unmount returns when the pack has ended. The report is nil if there was none to make.
func (c *Client) Unmount(request Unmount, notice func(string), progress fs.Progress) (*fs.Report, error) {
	if err := json.NewEncoder(c.conn).Encode(request); err != nil {
		return nil, err
	}
	for {
		var e event
		switch err := c.events.Decode(&e); {
		case err != nil:
			return nil, fmt.Errorf("the daemon ended before it had finished; `ztfs status %s` shows what is pending", printable.Argument(c.File))
		case e.Error != "":
			return nil, errors.New(e.Error)
		case e.Ended:
			return e.Report, nil
		case e.Notice != "":
			notice(e.Notice)
		default:
			progress(e.Done, e.Total)
		}
	}
}

// caller is the daemon's end of a connection on which an unmount was asked for.
// Without one, as after a plain umount, it is nil and tells no one.
type caller struct {
	Unmount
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
			if json.NewEncoder(conn).Encode(info()) == nil && json.NewDecoder(conn).Decode(&c.Unmount) == nil {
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
	if c != nil && (c.conn.SetWriteDeadline(time.Now().Add(patience)) != nil || json.NewEncoder(c.conn).Encode(e) != nil) {
		c.conn.Close()
	}
}

func (c *caller) end(report *fs.Report, failure error) {
	if c == nil {
		return
	}
	e := event{Ended: true, Report: report}
	if failure != nil {
		e.Error = failure.Error()
	}
	c.send(e)
	c.conn.Close()
}
