package main

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxTextBytes keeps the tokens, eight bytes each, within 2 GiB.
const maxTextBytes = 256 << 20

func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxTextBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(content) > maxTextBytes:
		return "", fmt.Errorf("%s is over the limit of %d MiB", path, maxTextBytes>>20)
	case !utf8.Valid(content):
		return "", fmt.Errorf("%s is not UTF-8 text", path)
	}
	return strings.TrimPrefix(string(content), "\ufeff"), nil
}

// madeUpText is sentences from a small grammar, which a model learns in a few seconds.
func madeUpText() string {
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	animal := func() string {
		return "the " + pick("quick", "sleepy", "small", "hungry", "old") + " " + pick("fox", "heron", "otter", "badger", "owl")
	}
	var text strings.Builder
	for range 1000 {
		text.WriteString(animal() + " " + pick("follows", "watches", "greets", "avoids") + " " + animal() +
			pick(" by the river", " at dawn", " in the snow", "") + ".\n")
	}
	return text.String()
}

func alphabetOf(text string) []rune {
	seen := map[rune]bool{}
	for _, r := range text {
		seen[r] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func (d design) encode(text string) ([]int, error) {
	tokens := make([]int, 0, utf8.RuneCountInString(text))
	for _, r := range text {
		token, found := slices.BinarySearch(d.Alphabet, r)
		if !found {
			return nil, fmt.Errorf("%q is not in the text that the model learns from", r)
		}
		tokens = append(tokens, token)
	}
	return tokens, nil
}
