package model

import (
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// TextDecoder drops a byte order mark, and converts the UTF-16 that PowerShell saves. Other bytes pass unchanged.
func TextDecoder() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

// ToUTF8 applies [TextDecoder].
func ToUTF8(text []byte) []byte {
	decoded, _, _ := transform.Bytes(TextDecoder(), text) // The decoder replaces what it cannot decode.
	return decoded
}
