package sqlserver

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/envelope"
)

var serialNumbers = [...][]byte{[]byte("1"), []byte("2")}

// merge publishes the cursors' changes in the order of their places, and counts them.
func (r *reader) merge(ctx context.Context, cursors []*changeCursor, commits []commit) (count int, err error) {
	byHead := func(a, b *changeCursor) int { return a.head().compare(b.head()) }
	cursors = slices.DeleteFunc(cursors, (*changeCursor).drained)
	slices.SortFunc(cursors, byHead)
	change := envelope.Change{Details: make([][]byte, detailCount)}
	var previous place
	for ; len(cursors) > 0; count++ {
		cur := cursors[0]
		at := *cur.head()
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
		cur.take(&change)
		change.Position = logPosition{epoch: r.position.epoch, place: at, inside: true}.append(change.Position[:0])
		change.Details[detailChangeLSN], change.Details[detailSerial] = at.seqval.appendJSON(change.Details[detailChangeLSN][:0]), serialNumbers[serial]
		if err := r.encoder.Publish(ctx, cur.table, &change); err != nil {
			return count, err
		}
		previous = at
		if err := cur.refill(ctx); err != nil {
			return count, err
		}
		if cur.drained() {
			cursors = cursors[1:]
		} else if len(cursors) > 1 && byHead(cur, cursors[1]) > 0 {
			i, _ := slices.BinarySearchFunc(cursors[1:], cur, byHead)
			copy(cursors, cursors[1:i+1])
			cursors[i] = cur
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
