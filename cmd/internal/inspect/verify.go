package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Fault is one piece of damage. One that names nothing concerns the container as a whole.
type Fault struct {
	Tensor *string `json:"tensor,omitempty"`
	Part   string  `json:"part,omitempty"`
	File   string  `json:"file,omitempty"`
	Error  string  `json:"error"`
	// Unsupported says that the part may well be sound, but ztfs cannot decode it.
	Unsupported bool `json:"unsupported,omitempty"`
}

// Verify decodes everything and checks every digest and data rule of the
// format. progress is told, one call at a time, how many bytes are done.
// A failure that may pass, or a file that changes meanwhile, says nothing of the data: it is an error and not a fault.
func Verify(c *model.Model, progress func(done, total int64)) ([]Fault, error) {
	type check struct {
		fault Fault
		data  mmapio.Source
		rules func() error
	}
	checks := []check{{data: mmapio.Zeros(0), rules: c.Origin.Verify}}
	for _, t := range c.Tensors {
		for _, part := range t.Parts {
			next := check{fault: Fault{Tensor: &t.Name, Part: part.Role}, data: part.Data}
			if stored := part.Stored; stored != nil {
				next.data, next.rules = cmp.Or(stored.Repeated, part.Data), stored.Verify
			}
			checks = append(checks, next)
		}
	}
	for _, file := range c.Files {
		checks = append(checks, check{fault: Fault{File: file.Name}, data: file.Data})
	}
	m := meter{report: progress}
	for _, check := range checks {
		m.total += check.data.Size()
	}

	group, ctx := errgroup.WithContext(context.Background())
	group.SetLimit(min(runtime.GOMAXPROCS(0), 8))
	for i := range checks {
		check := &checks[i]
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			err := cmp.Or(mmapio.EachChunk(check.data, 1<<20, m.add), mmapio.Err(check.data))
			if err == nil && check.rules != nil {
				err = check.rules()
			}
			if errors.Is(err, mmapio.ErrTemporary) || errors.Is(err, mmapio.ErrChanged) {
				return err
			}
			if err != nil {
				check.fault.Error, check.fault.Unsupported = err.Error(), errors.Is(err, errors.ErrUnsupported)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	faults := []Fault{}
	for _, cause := range c.Origin.Incomplete {
		faults = append(faults, Fault{Error: cause})
	}
	for _, check := range checks {
		if check.fault.Error != "" {
			faults = append(faults, check.fault)
		}
	}
	return faults, nil
}

type meter struct {
	mu          sync.Mutex
	done, total int64
	report      func(done, total int64)
}

func (m *meter) add(chunk []byte, _ int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done += int64(len(chunk))
	m.report(m.done, m.total)
	return nil
}

func (f Fault) String() string {
	switch {
	case f.Tensor != nil && f.Part != "":
		return fmt.Sprintf("tensor %q, part %q: %s", *f.Tensor, f.Part, f.Error)
	case f.Tensor != nil:
		return fmt.Sprintf("tensor %q: %s", *f.Tensor, f.Error)
	case f.File != "":
		return fmt.Sprintf("file %q: %s", f.File, f.Error)
	}
	return f.Error
}
