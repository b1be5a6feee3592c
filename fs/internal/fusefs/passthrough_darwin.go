package fusefs

import (
	"errors"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
)

var errNoPassthrough = errors.New("macFUSE has no passthrough")

func probePassthrough(*fuse.Server) error                   { return errNoPassthrough }
func registerBacking(*fuse.Server, *os.File) (int32, error) { return 0, errNoPassthrough }
func unregisterBacking(*fuse.Server, int32)                 {}
func stackDepth(Options) int                                { return 0 }
func openMemory() (*os.File, error)                         { return nil, errNoPassthrough }
func createIn(*os.File) (*os.File, error)                   { return nil, errNoPassthrough }
func populate([]byte) error                                 { return errNoPassthrough }
func machineMemory() int64                                  { return 0 }
