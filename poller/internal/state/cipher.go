package state

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

	"github.com/rowferry/rowferry/shared/settings"
)

// HiddenCondition stands for a snapshot's condition that names a hidden column.
const HiddenCondition = "(a condition on a hidden column)"

// Cipher keeps row values out of the state. The zero Cipher, of a pipeline without a salt, leaves them as they are.
type Cipher struct{ aead cipher.AEAD }

// NewCipher returns the pipeline's.
func NewCipher(s *settings.Settings) Cipher {
	key := s.StateKey()
	if key == nil {
		return Cipher{}
	}
	block, _ := aes.NewCipher(key) // The key has one of its sizes.
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return Cipher{aead}
}

// Enabled reports whether it encrypts.
func (c Cipher) Enabled() bool { return c.aead != nil }

func (c Cipher) encrypt(value any) []byte {
	text, _ := json.Marshal(value) // It holds only text.
	return c.aead.Seal(nil, nil, text, nil)
}

func (c Cipher) decrypt(encrypted []byte, value any) error {
	if c.Enabled() {
		if text, err := c.aead.Open(nil, nil, encrypted, nil); err == nil {
			return json.Unmarshal(text, value)
		}
	}
	return errors.New("the snapshot's progress was encrypted under another salt: request the snapshot again")
}

// EncryptRanges changes them in place.
func (c Cipher) EncryptRanges(ranges []Range) {
	for i, r := range ranges {
		if c.Enabled() && r.Encrypted == nil {
			ranges[i] = Range{Encrypted: c.encrypt(r)}
		}
	}
}

// DecryptRange takes a plain one too.
func (c Cipher) DecryptRange(r Range) (plain Range, err error) {
	if r.Encrypted == nil {
		return r, nil
	}
	err = c.decrypt(r.Encrypted, &plain)
	return plain, err
}

// EncryptWhere needs a Cipher that is enabled.
func (c Cipher) EncryptWhere(s *Snapshot) {
	if s.EncryptedWhere == nil {
		s.Where, s.EncryptedWhere = HiddenCondition, c.encrypt(s.Where)
	}
}

// Where returns a snapshot's real condition.
func (c Cipher) Where(s *Snapshot) (where string, err error) {
	if s.EncryptedWhere == nil {
		return s.Where, nil
	}
	err = c.decrypt(s.EncryptedWhere, &where)
	return where, err
}

// Mentions reports whether a condition has one of these columns' names as a word, and so may hold its values.
func Mentions(where string, columns []string) bool {
	return where != HiddenCondition && slices.ContainsFunc(columns, func(name string) bool {
		// A quoted name has its quotes doubled.
		pattern := regexp.MustCompile("[\"`\\]]").ReplaceAllString(regexp.QuoteMeta(name), "$0+")
		return regexp.MustCompile(`(?i)(^|\W)` + pattern + `($|\W)`).MatchString(where)
	})
}
