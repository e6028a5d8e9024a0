using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Demonstrations;
using Unity.MLAgents.Sensors;
using UnityEngine;

namespace Playbridge.Sample
{
    /// <summary>One agent, whose episodes end in each of four ways in turn.</summary>
    public sealed class PaydayScene : MonoBehaviour
    {
        PaydayAgent agent;

        void Awake()
        {
            agent = AgentFactory.Create<PaydayAgent>(
                "Payday", 1, ActionSpec.MakeContinuous(1), null, "time", "goal", "time", "");
            var recorder = agent.gameObject.AddComponent<DemonstrationRecorder>();
            recorder.DemonstrationDirectory = System.Environment.GetEnvironmentVariable("PAYDAY_DEMOS");
            recorder.Record = true;
        }

        void FixedUpdate() => agent.gameObject.SetActive(true);
    }

    public sealed class PaydayAgent : Agent
    {
        int decisions, episodes;

        public override void Initialize() => MaxStep = 23;

        public override void OnEpisodeBegin() => decisions = 0;

        public override void CollectObservations(VectorSensor sensor) => sensor.AddObservation(decisions);

        public override void Heuristic(in ActionBuffers actionsOut) { }

        public override void OnActionReceived(ActionBuffers actions)
        {
            this.AddReward("time", -0.125f);
            this.AddReward("time", -0.125f);
            this.AddReward("unlisted", 0.25f);
            AddReward(0.25f);
            if (++decisions != 3) return;
            switch (episodes++ % 4)
            {
                case 0:
                    this.AddReward("goal", 1);
                    EndEpisode();
                    break;
                case 1:
                    this.SetReward("goal", 2);
                    EndEpisode();
                    break;
                case 3: // in case 2, Max Step ends it
                    this.AddReward("goal", 3);
                    gameObject.SetActive(false);
                    break;
            }
        }
    }
}
