package sqlserver

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/envelope"
)

var serialNumbers = [...][]byte{[]byte("1"), []byte("2")}

// merge publishes the feeds' changes in the order of their places, and counts them.
func (r *reader) merge(ctx context.Context, feeds []*feed, commits []commit) (count int, err error) {
	byHead := func(a, b *feed) int { return a.head().compare(b.head()) }
	feeds = slices.DeleteFunc(feeds, (*feed).drained)
	slices.SortFunc(feeds, byHead)
	change := envelope.Change{Details: make([][]byte, detailCount)}
	var previous place
	for ; len(feeds) > 0; count++ {
		f := feeds[0]
		at := *f.head()
		if at.commit != previous.commit {
			if err := r.endTransaction(ctx, previous.commit, &change); err != nil {
				return count, err
			}
			r.beginTransaction(at.commit, &commits, &change)
		}
		serial := 0
		if at.operation == opBefore || at.operation == opInsert && previous == (place{at.commit, at.command, at.seqval, opDelete}) {
			serial = 1
		}
		f.take(&change)
		change.Position = logPosition{epoch: r.position.epoch, place: at, inside: true}.append(change.Position[:0])
		change.Details[detailChangeLSN], change.Details[detailSerial] = at.seqval.appendJSON(change.Details[detailChangeLSN][:0]), serialNumbers[serial]
		if err := r.encoder.Publish(ctx, f.table, &change); err != nil {
			return count, err
		}
		previous = at
		if err := f.refill(ctx); err != nil {
			return count, err
		}
		if f.drained() {
			feeds = feeds[1:]
		} else if len(feeds) > 1 && byHead(f, feeds[1]) > 0 {
			i, _ := slices.BinarySearchFunc(feeds[1:], f, byHead)
			copy(feeds, feeds[1:i+1])
			feeds[i] = f
		}
	}
	return count, r.endTransaction(ctx, previous.commit, &change)
}

func (r *reader) beginTransaction(at lsn, commits *[]commit, change *envelope.Change) {
	if r.position.commit.below(at) {
		r.advance(at)
	}
	r.encoder.SetTime(commitTime(commits, at))
	change.Details[detailCommitLSN] = at.appendJSON(change.Details[detailCommitLSN][:0])
	if r.settings.ProvideTransactionMetadata {
		change.TransactionID = at.append(change.TransactionID[:0])
		r.encoder.Begin(change.TransactionID, logPosition{epoch: r.position.epoch, place: place{commit: at}, inside: true}.append(nil))
	}
}

func (r *reader) endTransaction(ctx context.Context, at lsn, change *envelope.Change) error {
	if !at.known() || !r.settings.ProvideTransactionMetadata {
		return nil
	}
	return r.encoder.End(ctx, change.TransactionID, logPosition{epoch: r.position.epoch, place: place{commit: at, command: endCommand}, inside: true}.append(nil))
}
