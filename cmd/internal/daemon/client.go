package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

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
	for _, socket := range socketsOf(mount) {
		conn, err := net.Dial("unix", socket)
		if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(socket)
		}
		if err != nil {
			continue
		}
		c := &Client{conn: conn, events: json.NewDecoder(conn)}
		greeted := conn.SetDeadline(time.Now().Add(patience)) == nil && c.events.Decode(&c.greeting) == nil
		if greeted && c.serves(mount) && conn.SetDeadline(time.Time{}) == nil {
			return c
		}
		conn.Close()
	}
	return nil
}

// socketsOf returns the sockets that have the mount's device, then those of the first release that have its folder.
func socketsOf(mount *fs.MountEntry) []string {
	var byDevice, byFolder []string
	for _, dir := range stateDirs(mount.Owner) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			switch name, device, hasDevice := strings.Cut(entry.Name(), "."); {
			case hasDevice && device == mount.Device:
				byDevice = append(byDevice, filepath.Join(dir, entry.Name()))
			case !hasDevice && strings.HasPrefix(name, socketPrefix(mount.Dir)):
				byFolder = append(byFolder, filepath.Join(dir, name))
			}
		}
	}
	return append(byDevice, byFolder...)
}

// serves is all that tells two daemons of the first release apart. Their JSON spoils a path that is not UTF-8.
func (c *Client) serves(mount *fs.MountEntry) bool {
	return c.Previews || !utf8.ValidString(mount.Source) || mount.Source == c.File || mount.Source == c.Source
}

// Close ends the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Preview returns nil if the daemon has nothing to pack, or does not answer in time.
func (c *Client) Preview() *Preview {
	var e event
	if !c.Previews || c.conn.SetDeadline(time.Now().Add(patience)) != nil ||
		json.NewEncoder(c.conn).Encode(request{Preview: true}) != nil || c.events.Decode(&e) != nil || e.Report == nil {
		return nil
	}
	return &Preview{Warnings: e.Report.Warnings, Error: e.Error}
}

// Unmount returns when the pack has ended. The report is nil if there was none to make.
func (c *Client) Unmount(unmount Unmount, notice func(string), progress fs.Progress) (*fs.Report, error) {
	if err := json.NewEncoder(c.conn).Encode(unmount); err != nil {
		return nil, err
	}
	for {
		var e event
		switch err := c.events.Decode(&e); {
		case err != nil:
			return nil, fmt.Errorf("the daemon ended before it had finished; `ztfs status %s` shows what is pending", printable.Argument(c.File))
		case e.Temporary:
			return nil, mmapio.Mark(mmapio.ErrTemporary, errors.New(e.Error))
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
