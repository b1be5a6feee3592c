package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"ztfs/fs"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// Client is a connection to the daemon of a mount. It takes one request.
type Client struct {
	greeting
	conn   net.Conn
	events *json.Decoder
}

// Dial returns nil if the mount has no daemon that we can reach. It removes the sockets of dead ones.
func Dial(mount *fs.MountEntry) *Client {
	dir, private := stateDir(mount.Owner)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !private || filepath.Ext(entry.Name()) != "."+mount.Device {
			continue
		}
		socket := filepath.Join(dir, entry.Name())
		conn, err := net.Dial("unix", socket)
		if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket)
		}
		if err != nil {
			continue
		}
		c := &Client{conn: conn, events: json.NewDecoder(conn)}
		greeted := conn.SetDeadline(time.Now().Add(patience)) == nil && c.events.Decode(&c.greeting) == nil
		if greeted && c.Protocol == protocol && conn.SetDeadline(time.Time{}) == nil {
			return c
		}
		conn.Close()
	}
	return nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Preview returns nil if the daemon has nothing to pack, or does not answer in time.
func (c *Client) Preview() *Preview {
	var e event
	if c.conn.SetDeadline(time.Now().Add(patience)) != nil ||
		json.NewEncoder(c.conn).Encode(request{Preview: true}) != nil || c.events.Decode(&e) != nil || e.Report == nil {
		return nil
	}
	return &Preview{Warnings: e.Report.Warnings, Error: e.Error}
}

// Unmount returns when the pack has ended. The report is nil if there was none to make.
func (c *Client) Unmount(unmount Unmount, log *log.Logger, progress fs.Progress) (*fs.Report, error) {
	if err := json.NewEncoder(c.conn).Encode(unmount); err != nil {
		return nil, err
	}
	for {
		var e event
		switch err := c.events.Decode(&e); {
		case err != nil:
			return nil, fmt.Errorf("the daemon ended before it had finished; `ztfs status %s` shows what is pending",
				printable.Argument(c.File))
		case e.Error != "":
			return nil, e.failure()
		case e.Ended:
			return e.Report, nil
		case e.Notice != "":
			log.Print(e.Notice)
		default:
			progress(e.Done, e.Total)
		}
	}
}

func (e event) failure() error {
	err := errors.New(e.Error)
	if e.Temporary {
		err = mmapio.Mark(mmapio.ErrTemporary, err)
	}
	if e.Refused {
		err = mmapio.Mark(errRefused, err)
	}
	return err
}
