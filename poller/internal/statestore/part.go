package statestore

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/jsonscan"
)

const (
	// inlineBytes is the most that a member takes in the main item. A pipeline of twenty tables needs no part.
	inlineBytes = 4 << 10
	// pieceBytes fits an item, in base64.
	pieceBytes = 256 << 10
)

var errMissingPart = errors.New("a part of the pipeline's state is missing or damaged: restore all of its items from one moment, or delete the main one to resume from the source's log")

// part is a member's JSON. It is stored as gzip, in as many items as that needs.
type part struct {
	text     []byte
	numbers  []int
	versions []string
}

func digestOf(text []byte) string {
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:12])
}

// reference stands for a part in the main item.
func reference(digest string) []byte { return []byte(`{"part":"` + digest + `"}`) }

// extractParts moves an object's large members to texts. Of a member that is an object, it moves only what is large
// in that, if that is enough: so a source's position may change each second, while its list of partitions stays.
func extractParts(object []byte, texts map[string][]byte) []byte {
	return replaceLarge(object, func(_ string, member []byte) []byte {
		inner := map[string][]byte{}
		rest := replaceLarge(member, func(_ string, text []byte) []byte { return extract(text, inner) })
		if len(rest) > inlineBytes {
			return extract(member, texts)
		}
		for _, text := range inner {
			extract(text, texts)
		}
		return rest
	})
}

func extract(text []byte, texts map[string][]byte) []byte {
	digest := digestOf(text)
	texts[digest] = text
	return reference(digest)
}

// replaceLarge leaves anything but an object as it is.
func replaceLarge(object []byte, replace func(name string, member []byte) []byte) []byte {
	var members [][]byte
	if len(object) <= inlineBytes || !jsonscan.Members(object, func(name, value []byte) {
		if len(value) > inlineBytes {
			value = replace(string(name), value)
		}
		members = append(members, slices.Concat(name, []byte(":"), value))
	}) {
		return object
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}

func (i *item) readPart(ctx context.Context, digest string, numbers []int) (part, error) {
	p := part{numbers: numbers}
	var packed bytes.Buffer
	for _, number := range numbers {
		stored, err := i.store.Get(ctx, i.partKey(number))
		if err != nil && !errors.Is(err, poller.ErrNotFound) {
			return p, err
		}
		var piece []byte
		_ = json.Unmarshal(stored.Value, &piece) // The digest shows any damage.
		packed.Write(piece)
		p.versions = append(p.versions, stored.Version)
	}
	if unpacked, err := gzip.NewReader(&packed); err == nil {
		p.text, _ = io.ReadAll(unpacked)
	}
	if digestOf(p.text) != digest {
		return p, fmt.Errorf("%w (%s)", errMissingPart, i.partKey(numbers[0]))
	}
	return p, nil
}

// writePart makes new items, with numbers from next.
func (i *item) writePart(ctx context.Context, text []byte, next *index) (part, error) {
	var packed bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // The level is valid, and a buffer takes every write.
	_, _ = packer.Write(text)
	_ = packer.Close()
	p := part{text: text}
	for piece := range slices.Chunk(packed.Bytes(), pieceBytes) {
		value, _ := json.Marshal(piece)
		i.tried = append(i.tried, next.Next)
		version, err := i.store.Put(ctx, i.partKey(next.Next), value, "")
		if err != nil {
			return p, err
		}
		p.numbers, p.versions = append(p.numbers, next.Next), append(p.versions, version)
		next.Next++
	}
	return p, nil
}
