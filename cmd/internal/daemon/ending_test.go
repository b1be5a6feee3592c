package daemon

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"ztfs/fs"
)

// fake is a volume and its server. It lists what is done to it, and fails the calls that fail names.
type fake struct {
	clean bool
	fail  string
	// held keeps serving going after an unmount, as another mount namespace does.
	held bool
	// bind is a bind mount, which the second unmount takes away.
	bind string
	// slow makes a pack last until it is cancelled.
	slow      bool
	cancelled <-chan struct{}

	calls []string
	done  chan struct{}
}

func (f *fake) call(name string) error {
	f.calls = append(f.calls, name)
	if name == f.fail {
		return errors.New(name + " failed")
	}
	return nil
}

func (f *fake) end(name string) error {
	err := f.call(name)
	if err == nil && !f.held && f.MountPoint() == "" {
		close(f.done)
	}
	return err
}

func (f *fake) File() string                         { return "model" }
func (f *fake) Dirty() bool                          { return !f.clean }
func (f *fake) Sync() error                          { return f.call("sync") }
func (f *fake) Preview(fs.Request) ([]string, error) { return []string{"a warning"}, f.call("check") }
func (f *fake) Discard() error                       { return f.call("discard") }
func (f *fake) Done() <-chan struct{}                { return f.done }
func (f *fake) Unmount() error                       { return f.end("unmount") }
func (f *fake) Detach() error                        { return f.end("detach") }

func (f *fake) MountPoint() string {
	if strings.Count(strings.Join(f.calls, " "), "unmount") > 1 {
		return ""
	}
	return f.bind
}

func (f *fake) Pack(request fs.Request, _ fs.Progress) (*fs.Report, error) {
	if f.slow {
		<-f.cancelled
		return nil, context.Canceled
	}
	return &fs.Report{}, f.call("pack" + request.Output)
}

func (f *fake) Aborted() error {
	if f.fail == "connection" {
		return errors.New("cut off")
	}
	return nil
}

// play gives a daemon signals and requests, one at a time, then ends serving if they have not. It returns all that anyone was told.
func (f *fake) play(inputs []any) (told string) {
	f.done = make(chan struct{})
	var said strings.Builder
	e := &ending{volume: f, server: f, config: &Config{Options: fs.Options{
		Log:    log.New(&said, "log: ", 0),
		Record: func(_ string, _ *fs.Report, failure error) { said.WriteString("recorded: " + failure.Error()) },
	}}}
	signals, callers := make(chan os.Signal), make(chan *caller)
	cancelled := make(chan struct{})
	e.signals, e.cancel, f.cancelled = signals, func() { close(cancelled) }, cancelled
	go func() {
		e.await(callers)
		e.dismiss(e.finish())
	}()
	var answers []chan []byte
	for _, input := range inputs {
		switch input := input.(type) {
		case syscall.Signal:
			signals <- input
		case request:
			ours, theirs := net.Pipe()
			answer := make(chan []byte, 1)
			go func() {
				text, _ := io.ReadAll(ours)
				answer <- text
			}()
			answers = append(answers, answer)
			callers <- &caller{input, theirs}
		case func():
			input()
		}
		synctest.Wait()
	}
	select {
	case <-f.done:
	default:
		f.calls = append(f.calls, "(ends)")
		close(f.done)
	}
	synctest.Wait()
	for _, answer := range answers {
		said.Write(<-answer)
	}
	return said.String()
}

func TestWhatBecomesOfTheChanges(t *testing.T) {
	umount, discard := request{}, request{Unmount: Unmount{Discard: true}}
	elsewhere := request{Unmount: Unmount{Request: fs.Request{Output: "-elsewhere"}}}
	wait := func() { time.Sleep(2 * heldElsewhere) }
	for name, c := range map[string]struct {
		fake        fake
		inputs      []any
		calls, told string
	}{
		"a plain umount packs":          {calls: "(ends) pack"},
		"nothing changed":               {fake{clean: true}, []any{umount}, "unmount", `{"ended":true}`},
		"ztfs umount checks first":      {fake{}, []any{umount}, "sync check unmount pack", `"report"`},
		"a failed check stays mounted":  {fake{fail: "check"}, []any{umount, discard}, "sync check unmount discard", `"refused":true`},
		"a failed sync stays mounted":   {fake{fail: "sync"}, []any{umount, elsewhere}, "sync sync check unmount pack-elsewhere", "--output"},
		"a failed pack is reported":     {fake{fail: "pack"}, []any{umount}, "sync check unmount pack", `"error":"pack failed"`},
		"an output needs no change":     {fake{clean: true}, []any{elsewhere}, "sync check unmount pack-elsewhere", `"report"`},
		"the helper does not check":     {fake{}, []any{request{Unmount: Unmount{Unchecked: true}}}, "unmount pack", `"report"`},
		"a refused discard is not kept": {fake{fail: "unmount"}, []any{discard}, "unmount (ends) pack", "unmount failed"},
		"a preview changes nothing":     {fake{}, []any{request{Preview: true}}, "check (ends) pack", "a warning"},
		"a bind mount frees the caller": {fake{bind: "/b"}, []any{umount, discard}, "sync check unmount unmount discard", "ztfs umount /b"},
		"its output is remembered":      {fake{bind: "/b"}, []any{elsewhere, umount}, "sync check unmount unmount pack-elsewhere", `"report"`},
		"a shutdown stops a pack":       {fake{slow: true}, []any{umount, syscall.SIGTERM}, "sync check unmount", "recorded: stopped by a signal"},
		"Ctrl-C packs":                  {fake{}, []any{syscall.SIGINT}, "unmount pack", ""},
		"a shutdown keeps":              {fake{}, []any{syscall.SIGTERM}, "sync detach", "log: stopped without packing"},
		"a cut connection keeps":        {fake{fail: "connection"}, nil, "(ends)", "recorded: cut off"},
		"its caller is told":            {fake{fail: "connection"}, []any{umount}, "sync check unmount", `"error":"cut off`},
		"the first request holds":       {fake{held: true}, []any{umount, discard}, "sync check unmount (ends) pack", "has decided"},
		"a held mount is explained":     {fake{held: true}, []any{umount, wait}, "sync check unmount (ends) pack", "still holds it"},
		"an output is waited for":       {fake{held: true, clean: true}, []any{elsewhere, wait}, "sync check unmount (ends) pack-elsewhere", `"report"`},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				told := c.fake.play(c.inputs)
				assert.Equal(t, c.calls, strings.Join(c.fake.calls, " "))
				assert.Contains(t, told, c.told)
			})
		})
	}
}
