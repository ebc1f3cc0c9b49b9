task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: capitals.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "The capital of Peru is Lima.\nThe capital of {{country}} is"
doc_to_target: "{{capital}}"
generation_kwargs: {until: [".", "\n"], max_gen_toks: 6}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true, regexes_to_ignore: [" "]}
