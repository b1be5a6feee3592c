package disk

import (
	"hash/crc32"
	"os"

	"ztfs/mmapio"
)

// Stamp is a [Fingerprint] that also tells apart two files of one size and time, as those out of an image are.
type Stamp struct {
	Fingerprint
	// Sample is a checksum of bytes from all over the file. It is 0 if none was taken, as before layout 3.
	Sample uint32 `json:"sample_crc32,omitempty"`
}

// Matches reports whether s may be the stamp of the file that was recorded.
func (s Stamp) Matches(recorded Stamp) bool {
	return s.Fingerprint == recorded.Fingerprint && (recorded.Sample == 0 || s.Sample == recorded.Sample)
}

// StampOf returns the stamp of an open file.
func StampOf(file *mmapio.File) Stamp {
	const samples, sampleSize, unreadable = 64, 4 << 10, 1
	stamp, buffer := Stamp{Fingerprint: FingerprintOf(file.Info())}, make([]byte, sampleSize)
	for off := int64(0); off < file.Size(); off += max(file.Size()/samples, sampleSize) {
		sample := buffer[:min(sampleSize, file.Size()-off)]
		if mmapio.ReadFull(file, sample, off) != nil {
			return Stamp{stamp.Fingerprint, unreadable}
		}
		stamp.Sample = crc32.Update(stamp.Sample, crc32.IEEETable, sample)
	}
	return stamp
}

// StampAt returns the stamp of the file at path. That of a missing file is zero.
func StampAt(path string) Stamp {
	file, err := mmapio.Open(path)
	if err != nil {
		info, _ := os.Stat(path)
		return Stamp{Fingerprint: FingerprintOf(info)}
	}
	defer file.Close()
	return StampOf(file)
}
