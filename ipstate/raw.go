package ipstate

import (
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/niclend/niclend/internal/rtnl"
)

// Raw is netlink data that has no field of its own, in hexadecimal. It goes back
// to the kernel as it came, so that attributes newer than this package survive.
type Raw string

func raw(b []byte) Raw { return Raw(hex.EncodeToString(b)) }

func (r Raw) attrs() rtnl.Attrs {
	b, _ := hex.DecodeString(string(r))
	return b
}

// formatMAC and parseMAC take any length, as tunnels have addresses of 4 and 16 bytes.
func formatMAC(b []byte) string { return strings.ReplaceAll(fmt.Sprintf("% x", b), " ", ":") }

func parseMAC(s string) []byte { return Raw(strings.ReplaceAll(s, ":", "")).attrs() }

// freeTexts returns the texts of a state in which the kernel allows any bytes.
func (s *State) freeTexts() []*string {
	texts := []*string{&s.Link.Alias}
	for i := range s.Link.AltNames {
		texts = append(texts, &s.Link.AltNames[i])
	}
	for i := range s.Addresses {
		texts = append(texts, &s.Addresses[i].Label)
	}
	return texts
}

// keepNonUTF8 notes the texts in which JSON would replace bytes with U+FFFD.
func (s *State) keepNonUTF8() {
	for _, text := range s.freeTexts() {
		if !utf8.ValidString(*text) {
			s.NonUTF8 = append(s.NonUTF8, raw([]byte(*text)))
		}
	}
}

// mendNonUTF8 undoes that replacement, which a conversion to runes makes too.
func (s *State) mendNonUTF8() {
	for _, kept := range s.NonUTF8 {
		original := string(kept.attrs())
		for _, text := range s.freeTexts() {
			if *text == string([]rune(original)) {
				*text = original
				break
			}
		}
	}
}
