# A sentiment classifier should react to "not", and not to the topic or a footer.
version: 1
name: DistilBERT on simulated review sentences
model: {huggingface: distilbert/distilbert-base-uncased-finetuned-sst-2-english}
data: {table: data/reviews.csv, input: text, label: sentiment, group: thing}
layers: [distilbert.transformer.layer.1, distilbert.transformer.layer.4]
concepts:
  about food: {where: topic == food}
  negated praise: {positives: data/negated.txt, negatives: data/plain.txt, paired: true}
  footer: {edit: {insert: {text: Sent from my phone.}}}
